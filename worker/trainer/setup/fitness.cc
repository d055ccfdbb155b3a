#include "worker/trainer/setup/fitness.h"

#include "common/base/error.h"
#include "worker/trainer/data/summary.h"

namespace muster {
namespace {

// Returns the longest sequence that generation may reach.
int64_t CheckTestSet(const JobSettings& settings, const Dataset& dataset) {
  const std::vector<ExampleId> tested = TestedExamples(settings.data, dataset);
  int64_t longest = 0;
  for (const ExampleId id : tested) {
    const ExampleRecord& record = dataset.examples.Record(id);
    if (TestKindOf(record) != TestKindOf(dataset.examples.Record(tested[0]))) {
      FailInvalid(
          "the test set mixes documents, multiple choice or outputs to write, which are scored "
          "differently; test each kind in a job of its own");
    }
    if (TestKindOf(record) == TestKind::kGeneration)
      longest = std::max(longest, record.source_tokens + settings.generation.max_tokens);
  }
  return longest;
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

}  // namespace

std::vector<std::string> CheckFitness(const PreparedJob& job) {
  const JobSettings& settings = job.settings;
  const Dataset& dataset = job.dataset;
  const TransformerSpec& model = job.pretrained.spec();
  DataSummary summary = Summarize(settings.data, dataset, settings.scores_nfc);
  if (summary.largest_token >= model.vocabulary.size) {
    FailInvalid(
        "the tokenizer gives id {}, but the model's vocab_size is {}; use the tokenizer that came "
        "with the model",
        summary.largest_token, model.vocabulary.size);
  }
  // The last token is only predicted.
  const int64_t longest = std::max(summary.longest_example, CheckTestSet(settings, dataset)) - 1;
  if (longest > model.trained_length) {
    summary.warnings.push_back(std::format(
        "sequences reach {} tokens, and the model was made for {}; lower data.max_source_tokens or "
        "data.max_target_tokens",
        longest, model.trained_length));
    if (model.refuses_longer) FailInvalid("{}", summary.warnings.back());
  }
  if (job.prompting && summary.flagged[ExampleRecord::kDocument] < summary.examples &&
      job.prompting->ignores_template()) {
    summary.warnings.emplace_back(
        "this model's chat template is neither ChatML nor Llama 3's, so its prompts have plain "
        "labels; spell its format in data.source and set data.chat_format: none");
  }
  WarnOfSettings(job, summary.warnings);
  return std::move(summary.warnings);
}

}  // namespace muster
