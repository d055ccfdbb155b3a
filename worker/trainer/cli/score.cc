#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/score_table.h"
#include "common/scores/scores.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/data/readers/text_reader.h"

namespace muster {
namespace {

struct ScoreOptions {
  std::string hypotheses;
  std::vector<std::string> references;
  std::string languages;
  std::string sentencepiece;
  bool nfc = false;
  bool nfkc = false;
  std::string format = "table";
};

std::vector<std::string> LinesOf(const std::string& path) {
  if (std::error_code error; !fs::exists(path, error))
    FailInvalid("there is no file {}", Quoted(path));
  TextReader reader({path, path});
  std::vector<std::string> lines;
  for (std::string line; reader.ReadLine(line); lines.push_back(line)) {
    if (!IsUtf8(line))
      FailInvalid("{}:{}: this is not UTF-8; save the file as UTF-8", path, lines.size() + 1);
  }
  return lines;
}

// A blank line is a text like any other, except past the end of the file that it is matched with.
void MatchLengths(std::vector<std::vector<std::string>>& files,
                  const std::vector<std::string>& paths) {
  const size_t shortest =
      std::ranges::min_element(files, {}, &std::vector<std::string>::size) - files.begin();
  const size_t count = files[shortest].size();
  for (size_t i = 0; i < files.size(); ++i) {
    while (files[i].size() > count && Trim(files[i].back()).empty()) files[i].pop_back();
    if (files[i].size() == count) continue;
    FailInvalid("{} has {}, and {} has {}; each needs one line for every example", paths[i],
                Count(std::ssize(files[i]), "line"), paths[shortest], count);
  }
  if (count == 0) FailInvalid("{} has no lines; give one text on each", paths[shortest]);
}

void Score(const ScoreOptions& options) {
  std::vector<std::string> paths = options.references;
  paths.insert(paths.begin(), options.hypotheses);
  if (!options.languages.empty()) paths.push_back(options.languages);
  std::vector<std::vector<std::string>> files(paths.size());
  std::ranges::transform(paths, files.begin(), LinesOf);
  MatchLengths(files, paths);
  const std::string& model = options.sentencepiece;
  TextScorer scorer(options.nfkc  ? ScoredForm::kNfkc
                    : options.nfc ? ScoredForm::kNfc
                                  : ScoredForm::kAsItIs,
                    model.empty() ? PieceSplitter() : LoadPieceSplitter({model, model}));
  for (size_t line = 0; line < files[0].size(); ++line) {
    std::vector<std::string> references;
    for (size_t i = 1; i <= options.references.size(); ++i) references.push_back(files[i][line]);
    scorer.Add(files[0][line], references,
               {options.languages.empty() ? "" : std::string(Trim(files.back()[line]))});
  }
  const Json scores = scorer.ToJson();
  std::cout << (options.format == "json" ? PrettyJson(scores) : FormatScores(scores));
}

}  // namespace

void AddScoreCommand(CLI::App& app) {
  const auto options = std::make_shared<ScoreOptions>();
  CLI::App* command =
      app.add_subcommand("score", "Score texts against references, one on each line");
  command->add_option("--hypotheses", options->hypotheses, "What a model wrote")
      ->required()
      ->type_name("FILE");
  command
      ->add_option("--references", options->references,
                   "What it should have; one file for each reference")
      ->required()
      ->type_name("FILE");
  command->add_option("--languages", options->languages, "Each line's language, to score by it")
      ->type_name("FILE");
  command->add_flag("--nfc", options->nfc, "Compose both sides' accents first");
  command->add_flag("--nfkc", options->nfkc,
                    "Also even out full-width forms, ligatures and the like");
  command
      ->add_option("--sentencepiece", options->sentencepiece, "A SentencePiece model, for bleu_spm")
      ->check(CLI::ExistingFile);
  command->add_option("-o,--output", options->format, "The format")
      ->check(CLI::IsMember({"table", "json"}));
  command->callback([options] { Score(*options); });
}

}  // namespace muster
