#include "worker/trainer/setup/fitness.h"

#include <algorithm>

#include "common/base/error.h"

namespace muster {
namespace {

// Returns the longest sequence that generation may reach.
int64_t CheckTestSet(const PreparedJob& job, const std::vector<ExampleId>& tested) {
  const Dataset& dataset = job.dataset;
  int64_t longest = 0;
  for (const ExampleId id : tested) {
    const ExampleRecord& record = dataset.examples.Record(id);
    if (TestKindOf(record) != TestKindOf(dataset.examples.Record(tested[0]))) {
      FailInvalid(
          "the test set mixes documents, multiple choice or outputs to write, which are scored "
          "differently; test each kind in a job of its own");
    }
    if (TestKindOf(record) == TestKind::kGeneration)
      longest = std::max(
          longest,
          (job.pretrained.spec().encoder ? 0 : std::ssize(dataset.examples.Prompt(id)) - 1) +
              job.search.max_tokens);
  }
  return longest;
}

int64_t CheckValidationMetric(const PreparedJob& job) {
  const std::string& score = job.settings.validation.score;
  const std::vector<ExampleId>& examples = job.dataset.parts.validation;
  if (score.empty() || !job.settings.Trains() || examples.empty()) return 0;
  const TestKind kind = TestKindOf(job.dataset.examples.Record(examples[0]));
  const bool is_accuracy = std::ranges::count(kChoiceMetricNames, score) > 0;
  if (kind != (is_accuracy ? TestKind::kChoices : TestKind::kGeneration)) {
    FailInvalid("validation.metric is {}, but the validation set has {}", score,
                kind == TestKind::kDocuments ? "documents; use loss"
                : is_accuracy                ? "outputs to write; use a score such as chrf++"
                                             : "questions with choices; use accuracy");
  }
  return CheckTestSet(job, examples);
}

void WarnOfSettings(const PreparedJob& job, std::vector<std::string>& warnings) {
  const JobSettings& settings = job.settings;
  const int64_t total_steps = job.plan.total_steps();
  if (settings.Trains() && settings.train.warmup_steps >= total_steps) {
    warnings.push_back(std::format(
        "the job ends at step {}, inside its warm-up of {}, so it never reaches its learning rate; "
        "lower train.warmup_steps",
        total_steps, settings.train.warmup_steps));
  }
  if (const int64_t parcels = settings.train.parcels;
      settings.Trains() && parcels > 0 && parcels < settings.resources.max_ranks) {
    warnings.push_back(std::format(
        "a short step has {} parcels, so of {} ranks some would sit its layers out; raise "
        "train.parcels",
        parcels, settings.resources.max_ranks));
  }
  if (const auto& steps = settings.profiled_steps; steps && steps->first > total_steps) {
    warnings.push_back(std::format(
        "the job ends at step {}, before profile.steps, so it writes no trace; name earlier steps",
        total_steps));
  }
  if (settings.Trains() && settings.train.embeddings_only_steps >= total_steps) {
    warnings.push_back(std::format(
        "the job ends at step {}, so its layers never train; lower train.embeddings_only_steps",
        total_steps));
  }
  if (const auto& wanted = settings.model.swap_tokenizer;
      wanted && job.swap && job.swap->vocab_size() < wanted->vocab_size) {
    warnings.push_back(std::format(
        "the training text gives only {} pieces, many of them seen once; add text, or lower "
        "model.swap_tokenizer.vocab_size",
        job.swap->vocab_size()));
  }
}

// These are nearly always slips.
void WarnOfUnusedNames(const PreparedJob& job, std::vector<std::string>& warnings) {
  const ReadReport& report = job.dataset.report;
  for (const auto& [code, like] : job.settings.model.add_languages) {
    if (!report.source_languages.contains(code) && !report.target_languages.contains(code))
      warnings.push_back(
          std::format("no row is in {}, which model.add_languages adds; name it in "
                      "data.source_language or data.target_language",
                      code));
  }
  for (const auto& [name, value] : job.settings.data.reading.template_variables) {
    if (job.tokenizer->vocabulary().chat_template.find(name) == std::string::npos)
      warnings.push_back(std::format(
          "the model's chat template never reads {}; check data.template_variables", name));
  }
}

// Where Transformers will do with the export other than what Muster did.
void WarnOfExport(const PreparedJob& job, std::vector<std::string>& warnings) {
  const ModelSettings& model = job.settings.model;
  if (model.lora && model.lora->exports_adapter && job.pretrained.was_wrapped()) {
    warnings.emplace_back(
        "this adapter is for the text model alone, and PEFT can't put it on the one that also sees "
        "images; export it with --merge");
  }
  if (model.lora && model.lora->exports_adapter && model.lora->nf4_base) {
    warnings.emplace_back(
        "this adapter is trained on the base in NF4, and PEFT will put it on the unrounded one; "
        "there, load the base with bitsandbytes' nf4, or set model.lora.export: merged");
  }
  if (const TagStyle& style = job.tokenizer->vocabulary().tags;
      style.place == TagStyle::Place::kAfterEach && !style.starts_decoder) {
    warnings.emplace_back(
        "this tokenizer puts language tags last, and NLLB was trained with them first; set "
        "legacy_behaviour to false in its tokenizer_config.json");
  }
}

}  // namespace

void RequireRowsFor(const DataSummary& summary, const TransformerSpec& model) {
  if (summary.largest_token >= model.vocabulary.size) {
    FailInvalid(
        "the tokenizer gives id {}, but the model's vocab_size is {}; use the tokenizer that came "
        "with the model",
        summary.largest_token, model.vocabulary.size);
  }
}

std::vector<std::string> CheckFitness(const PreparedJob& job, DataSummary summary) {
  const TransformerSpec& model = job.pretrained.spec();
  // With no encoder both sides are one sequence, whose last token is only predicted.
  const int64_t longest =
      std::max({model.encoder ? summary.longest_side : summary.longest_example - 1,
                CheckTestSet(job, TestedExamples(job.settings.data, job.dataset)),
                CheckValidationMetric(job)});
  if (longest > model.trained_length) {
    summary.warnings.push_back(std::format(
        "sequences reach {} tokens, and the model was made for {}; lower data.max_source_tokens, "
        "data.max_target_tokens or generation.max_tokens",
        longest, model.trained_length));
    if (model.refuses_longer) FailInvalid("{}", summary.warnings.back());
  }
  if (job.prompting && summary.flagged[ExampleRecord::kDocument] < summary.examples &&
      job.prompting->ignores_template()) {
    summary.warnings.emplace_back(
        "this model's chat template is neither ChatML nor Llama 3's, so under data.rules: 1 its "
        "prompts have plain labels; a new job runs the template itself");
  }
  WarnOfSettings(job, summary.warnings);
  WarnOfUnusedNames(job, summary.warnings);
  WarnOfExport(job, summary.warnings);
  return std::move(summary.warnings);
}

}  // namespace muster
