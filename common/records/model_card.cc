#include "common/records/model_card.h"

#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/job/job_file.h"
#include "common/job/sources.h"
#include "common/models/families.h"
#include "common/records/records.h"
#include "common/records/score_table.h"

namespace muster {
namespace {

// So that no name can start a link, a tag or a new cell.
// A card is published, and a full path tells of its author's machine.
std::string WithoutFolders(const std::string& path) {
  if (!path.starts_with('/') && !path.starts_with('~') && !path.starts_with("..")) return path;
  return fs::path(path.substr(0, path.find_last_not_of('/') + 1)).filename();
}

v1::JobSpec Publishable(v1::JobSpec spec) {
  v1::JobSpec::Data& data = *spec.mutable_data();
  spec.mutable_model()->set_from(WithoutFolders(spec.model().from()));
  for (std::string* lines : {data.mutable_train(), data.mutable_validation(), data.mutable_test()})
    *lines = WithPaths(*lines, WithoutFolders);
  if (spec.scores().has_sentencepiece())
    spec.mutable_scores()->set_sentencepiece(WithoutFolders(spec.scores().sentencepiece()));
  spec.mutable_checkpoint()->clear_mirror();
  return spec;
}

// As the Hub names them. It has only those that the job's keys and scores name.
std::vector<std::string> LanguagesOf(const JobSettings& settings, const Json& scores) {
  std::vector<std::string> names = settings.data.languages;
  names.insert(names.begin(),
               {settings.data.reading.source_language, settings.data.reading.target_language});
  for (const NewLanguage& added : settings.model.add_languages) names.push_back(added.code);
  if (scores.contains("by_language")) {
    for (const auto& [name, group] : scores["by_language"].items()) names.push_back(name);
  }
  std::vector<std::string> codes;
  for (const std::string& name : names) {
    if (const std::string code = ShortLanguageCode(name);
        !code.empty() && std::ranges::count(codes, code) == 0)
      codes.push_back(code);
  }
  return codes;
}

// The Hub's name for what the model does. It has none for other uses of an encoder and a decoder.
std::string TaskOf(const JobSettings& settings, const Json& config) {
  const bool aligned = std::ranges::any_of(
      settings.data.parts.train.corpora,
      [](const Corpus& corpus) { return corpus.path.find(kPairArrow) != std::string::npos; });
  if (config.is_object() && !ReadTransformerSpec(config).encoder) return "text-generation";
  const std::string type = config.is_object() ? config.value("model_type", "") : "";
  const bool translates = aligned || !settings.data.reading.target_language.empty() ||
                          type == "m2m_100" || type == "marian";
  return translates ? "translation" : "";
}

std::string FrontMatter(const v1::JobInputs& inputs, const JobSettings& settings,
                        const CardFacts& facts, const Json& scores) {
  const ModelSettings& model = settings.model;
  std::string text = std::format("---\nlibrary_name: {}\ntags: [muster]\n",
                                 facts.is_adapter ? "peft" : "transformers");
  const auto add = [&](const char* key, const Json& value) {
    if (!value.empty() && value != Json(""))
      text += std::format("{}: {}\n", key, WithControlsEscaped(value.dump()));
  };
  const bool from_hub = !inputs.model_commit().empty() && !model.random_init;
  if (from_hub)
    add("base_model",
        inputs.ancestors().empty() ? model.from : inputs.ancestors().rbegin()->from());
  add("language", LanguagesOf(settings, scores));
  if (!model.random_init) add("license", Printable(inputs.model_license()));
  add("pipeline_tag", TaskOf(settings, facts.config));
  return text + "---\n";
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
      rows.push_back({NameOf(part), WithoutFolders(file.name()), file.blob().sha256()});
  }
  std::string text = "\n## Inputs\n\n" + MarkdownTable(rows);
  if (!inputs.model_commit().empty())
    text += std::format("\nThe model's commit is {}.\n", MarkdownLiteral(inputs.model_commit()));
  if (inputs.ancestors().empty()) return text;
  rows = {{"job", "name", "started from", "weights taken (SHA-256)"}};
  for (const v1::Ancestor& each : inputs.ancestors())
    rows.push_back({std::to_string(each.job()), each.name(), WithoutFolders(each.from()),
                    each.weights_sha256()});
  return text + "\n## Earlier jobs\n\n" + MarkdownTable(rows);
}

}  // namespace

std::string ModelCard(const v1::Job& job, const CardFacts& facts) {
  const auto& [steps, weights_sha256, scores_file, config, is_adapter] = facts;
  const v1::JobSpec spec = Publishable(job.spec());
  const JobSettings settings = SettingsOf(job.spec());
  const ModelSettings& model = settings.model;
  const v1::Result& result = job.result();
  const Json scores = scores_file.empty() ? Json() : ParseJson(scores_file, "scores.json");
  std::string card = FrontMatter(job.inputs(), settings, facts, scores);
  card += std::format(
      "\n# {}\n\nTrained with Muster{} from {}{}. These are {}.\n\n- The weights' file has "
      "SHA-256 {}.\n",
      MarkdownLiteral(job.spec().name()), job.id() > 0 ? std::format(" as job {},", job.id()) : "",
      model.random_init ? "random weights in the shape of " : "",
      MarkdownLiteral(spec.model().from()), DescribeWeights(result, steps), weights_sha256);
  // The losses and scores are of the kept weights, and would be untrue of any others.
  const bool kept = steps == std::vector{result.step()};
  if (kept && result.has_validation_loss()) {
    card += std::format("- Validation loss is {:.4f}, on {}.\n", result.validation_loss(),
                        Count(result.validation_examples(), "example"));
  }
  if (kept && result.has_validation_bits_per_byte())
    card += std::format("- That is {:.4f} bits per byte.\n", result.validation_bits_per_byte());
  if (const v1::TokenizerSwap& swap = result.tokenizer(); result.has_tokenizer()) {
    card += std::format(
        "- Its new tokenizer has {} pieces, and takes {:.2f} tokens for a word where the old one "
        "took {:.2f}.\n",
        swap.vocab_size(), swap.tokens_per_word_after(), swap.tokens_per_word_before());
  }
  if (const std::string& prefix = settings.data.reading.prefix; !prefix.empty())
    card += std::format("- Each input must start with {}.\n", MarkdownLiteral(Json(prefix).dump()));
  if (kept && !scores.is_null()) card += ScoresSection(scores);
  card += InputsSection(job.inputs());

  Table rows = {{"build", "device", "hardware", "threads"}};
  for (const v1::Platform& platform : job.platforms())
    rows.push_back({platform.build(), platform.device_kind(), platform.hardware(),
                    std::to_string(platform.threads())});
  card += "\n## Versions and hardware\n\n" + MarkdownTable(rows);
  // No line of indented JSON can start with a backtick, so none can close the fence.
  return card + "\n## The job\n\n```json\n" + PrettyJson(SpecToJson(spec)) + "```\n";
}

}  // namespace muster
