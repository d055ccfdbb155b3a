#include "common/records/model_card.h"

#include "common/base/text.h"
#include "common/job/job_file.h"
#include "common/job/sources.h"
#include "common/records/records.h"
#include "common/records/score_table.h"

namespace muster {
namespace {

// So that no name can start a link, a tag or a new cell.
std::string Literal(std::string_view text) {
  std::string escaped;
  for (const char letter : Printable(text)) {
    if (std::string_view("\\`*_[]<>|#&!~$@:").find(letter) != std::string_view::npos)
      escaped += '\\';
    escaped += letter == '\n' ? ' ' : letter;
  }
  return escaped;
}

std::string MarkdownTable(const Table& rows) {
  std::string table;
  for (const auto& row : rows) {
    for (const std::string& cell : row) table += "| " + Literal(cell) + " ";
    table += "|\n";
    if (&row == rows.data())
      table += "|" + Join(std::vector<std::string>(row.size(), "---"), "|") + "|\n";
  }
  return table;
}

std::string FrontMatter(const v1::JobInputs& inputs, const ModelSettings& model) {
  const bool from_hub = !inputs.model_commit().empty() && !model.random_init;
  return std::format("---\nlibrary_name: {}\ntags: [muster]\n{}---\n",
                     model.lora && model.lora->exports_adapter ? "peft" : "transformers",
                     from_hub ? std::format("base_model: {}\n", Json(model.from).dump()) : "");
}

std::string ScoresSection(const Json& scores) {
  std::string text = "\n## Scores\n\nOn the test set, with 95% intervals.";
  if (scores.contains("bleu")) {
    text += std::format(
        " `bleu_icu` and ROUGE segment words in every script. sacreBLEU's own BLEU is {}.",
        ScoreWithInterval(scores, "bleu"));
  }
  text += "\n\n" + MarkdownTable(ScoresByGroup(scores)) + "\n";
  for (const auto& [metric, signature] : scores.at("signatures").items())
    text += std::format("- `{}`: `{}`\n", metric, signature.get<std::string>());
  return text;
}

std::string InputsSection(const v1::JobInputs& inputs) {
  Table rows = {{"use", "file", "SHA-256"}};
  for (const v1::File& file : inputs.model())
    rows.push_back({"model", file.name(), file.blob().sha256()});
  for (const Part part : kParts) {
    for (const v1::File& file : FilesOf(inputs, part))
      rows.push_back({NameOf(part), file.name(), file.blob().sha256()});
  }
  std::string text = "\n## Inputs\n\n" + MarkdownTable(rows);
  if (!inputs.model_commit().empty())
    text += std::format("\nThe model's commit is {}.\n", Literal(inputs.model_commit()));
  if (inputs.ancestors().empty()) return text;
  rows = {{"job", "name", "started from", "weights taken (SHA-256)"}};
  for (const v1::Ancestor& each : inputs.ancestors())
    rows.push_back({std::to_string(each.job()), each.name(), each.from(), each.weights_sha256()});
  return text + "\n## Earlier jobs\n\n" + MarkdownTable(rows);
}

}  // namespace

std::string ModelCard(const v1::Job& job, int64_t step, const std::string& weights_sha256,
                      const std::string& scores) {
  const ModelSettings model = SettingsOf(job.spec()).model;
  const v1::Result& result = job.result();
  std::string card = FrontMatter(job.inputs(), model);
  card += std::format(
      "\n# {}\n\nTrained with Muster{} from {}{}. These are {}.\n\n- The weights' file has "
      "SHA-256 {}.\n",
      Literal(job.spec().name()), job.id() > 0 ? std::format(" as job {},", job.id()) : "",
      model.random_init ? "random weights in the shape of " : "", Literal(model.from),
      DescribeWeights(result, step), weights_sha256);
  // The losses and scores are of the kept weights, and would be untrue of any others.
  if (step == result.step() && result.has_validation_loss()) {
    card += std::format("- Validation loss is {:.4f}, on {}.\n", result.validation_loss(),
                        Count(result.validation_examples(), "example"));
  }
  if (step == result.step() && result.has_validation_bits_per_byte())
    card += std::format("- That is {:.4f} bits per byte.\n", result.validation_bits_per_byte());
  if (const v1::TokenizerSwap& swap = result.tokenizer(); result.has_tokenizer()) {
    card += std::format(
        "- Its new tokenizer has {} pieces, and takes {:.2f} tokens for a word where the old one "
        "took {:.2f}.\n",
        swap.vocab_size(), swap.tokens_per_word_after(), swap.tokens_per_word_before());
  }
  if (step == result.step() && !scores.empty())
    card += ScoresSection(ParseJson(scores, "scores.json"));
  card += InputsSection(job.inputs());

  Table rows = {{"build", "device", "hardware", "threads"}};
  for (const v1::Platform& platform : job.platforms())
    rows.push_back({platform.build(), platform.device_kind(), platform.hardware(),
                    std::to_string(platform.threads())});
  card += "\n## Versions and hardware\n\n" + MarkdownTable(rows);
  // No line of indented JSON can start with a backtick, so none can close the fence.
  return card + "\n## The job\n\n```json\n" + PrettyJson(SpecToJson(job.spec())) + "```\n";
}

}  // namespace muster
