#include "worker/trainer/loop/fitness.h"

#include "common/base/error.h"
#include "worker/trainer/data/summary.h"
#include "worker/trainer/loop/prediction.h"
#include "worker/trainer/text/prompting.h"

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

}  // namespace

std::vector<std::string> CheckFitness(const JobSettings& settings, const Dataset& dataset,
                                      const TransformerSpec& model, const Tokenizer& tokenizer) {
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
  if (model.text.Prompts() && summary.flagged[ExampleRecord::kDocument] < summary.examples &&
      Prompting(tokenizer, settings.data.reading.chat_format).ignores_template()) {
    summary.warnings.emplace_back(
        "this model's chat template is neither ChatML nor Llama 3's, so its prompts have plain "
        "labels; spell its format in data.source and set data.chat_format: none");
  }
  return std::move(summary.warnings);
}

}  // namespace muster
