#include "worker/trainer/loop/result.h"

#include "common/records/records.h"
#include "worker/trainer/loop/profile.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {
namespace {

int64_t StateBytes(const Rank& rank) {
  const Parameters& parameters = rank.model().parameters;
  int64_t bytes =
      2 * parameters.size() * parameters.weights().element_size() + parameters.FixedBytes();
  for (const StateBuffer& buffer : rank.state().optimizer().State())
    bytes += buffer.flat.numel() * buffer.flat.element_size();
  return bytes;
}

// Writes the predictions and their scores, and returns what they come to.
v1::TestResult StorePredictions(const Predictor& predictor, const v1::Predictions& found,
                                std::pair<const char*, const char*> names, const BlobStore& store,
                                RankResult& outcome) {
  BlobWriter writer(store);
  const TestReport report =
      predictor.Report(found, [&](std::string_view row) { writer.Write(row); });
  *outcome.result.add_outputs() = MakeFile(names.first, writer.Commit());
  if (outcome.warning.empty()) outcome.warning = report.Warning();
  v1::TestResult test = report.Result(found);
  if (report.scorer() == nullptr) return test;
  const Json scores = report.scorer()->ToJson();
  *outcome.result.add_outputs() = MakeFile(names.second, store.Add(PrettyJson(scores)));
  for (const auto& [metric, interval] : scores.at("intervals").items()) {
    v1::Score& score = *test.add_scores();
    score.set_metric(metric);
    score.set_value(scores.at(metric));
    score.set_low(interval.at(0));
    score.set_high(interval.at(1));
  }
  return test;
}

void StoreAllPredictions(const Rank& rank, const Predictor& predictor, const Validation& validation,
                         const BlobStore& store, RankResult& outcome) {
  if (!predictor.empty()) {
    *outcome.result.mutable_test() =
        StorePredictions(predictor, rank.state().findings().predictions,
                         {kPredictionsFile, kScoresFile}, store, outcome);
  }
  if (!validation.score) return;
  *outcome.result.mutable_validation_scores() =
      StorePredictions({rank.job(), rank.model(), validation.scored}, validation.predictions,
                       {kValidationPredictionsFile, kValidationScoresFile}, store, outcome)
          .scores();
}

// Only rank 0 sees a divided model whole. The others vouch for it if their replica's copy is the
// same.
std::string AgreeOnHash(const Rank& rank, const std::string& hash) {
  const std::string own = std::to_string(FingerprintOfCopy(
      rank.place(), rank.model().parameters, rank.state().WeightsOf(rank.state().KeptStep())));
  const bool same = rank.world().AllGatherBytes(own)[0] == own;
  const std::string first = rank.world().AllGatherBytes(hash)[0];
  return same ? first : own;
}

}  // namespace

RankResult MakeResult(const Rank& rank, const Predictor& predictor, const Validation& validation,
                      const BlobStore& store) {
  const v1::LoopState& loop = rank.state().loop();
  RankResult outcome;
  v1::Result& result = outcome.result;
  result.set_planned_steps(rank.job().plan.total_steps());
  result.set_step(rank.state().KeptStep());
  result.set_last_step(loop.step());
  result.set_best_step(loop.best_step() > 0 ? loop.best_step() : loop.step());
  result.set_train_tokens(loop.tokens());
  result.set_train_seconds(loop.train_seconds());
  result.set_train_examples(
      rank.job().settings.Trains() ? std::ssize(rank.job().dataset.parts.train) : 0);
  result.set_skipped_rows(rank.job().dataset.report.skipped_rows);
  result.set_ranks(rank.world().size());
  result.set_validation_examples(validation.examples);
  if (validation.loss) result.set_validation_loss(*validation.loss);
  if (validation.bits_per_byte) result.set_validation_bits_per_byte(*validation.bits_per_byte);
  if (rank.job().swap) *result.mutable_tokenizer() = *rank.job().swap;
  if (rank.job().settings.Trains()) result.set_state_bytes(StateBytes(rank));
  if (rank.world().rank() == 0) StoreAllPredictions(rank, predictor, validation, store, outcome);
  if (rank.world().rank() == 0 && !rank.state().findings().trace.empty())
    *result.add_outputs() = MakeFile(kTraceFile, store.Add(TraceFile(rank.state().findings())));
  if (!rank.job().settings.Trains() && result.test().has_loss()) {
    result.set_validation_loss(result.test().loss());
    result.set_validation_examples(result.test().examples());
    if (result.test().has_bits_per_byte())
      result.set_validation_bits_per_byte(result.test().bits_per_byte());
  }

  const ModelExporter exporter = rank.Exporter();
  const bool writes = rank.world().rank() == 0 && rank.job().settings.Trains();
  const bool divided = !rank.coordinate().HoldsAll();
  const auto export_step = [&](int64_t step) {
    v1::ExportedModel model;
    if (writes) {
      model = exporter.Export(rank.state().WeightsOf(step), store);
    } else {
      model.set_weights_sha256(exporter.HashWeights(rank.state().WeightsOf(step)));
    }
    model.set_step(step);
    return model;
  };
  const v1::ExportedModel kept = export_step(result.step());
  result.set_weights_sha256(divided ? AgreeOnHash(rank, kept.weights_sha256())
                                    : kept.weights_sha256());
  *result.mutable_files() = kept.files();
  if (result.best_step() == result.last_step() || !(writes || divided)) return outcome;
  const v1::ExportedModel other =
      export_step(result.step() == result.last_step() ? result.best_step() : result.last_step());
  if (writes) *result.mutable_other() = other;
  // With no cluster a rank now ends, and rank 0 must have had all that it sent.
  if (divided) rank.world().Confirm();
  return outcome;
}

}  // namespace muster
