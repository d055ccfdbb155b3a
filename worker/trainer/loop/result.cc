#include "worker/trainer/loop/result.h"

#include "common/records/records.h"
#include "worker/trainer/loop/profile.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {
namespace {

int64_t StateBytes(const Replica& replica) {
  const Parameters& parameters = replica.model->parameters;
  int64_t bytes =
      (2 * parameters.size() + parameters.fixed_size()) * parameters.weights().element_size();
  for (const StateBuffer& buffer : replica.optimizer->State())
    bytes += buffer.flat.numel() * buffer.flat.element_size();
  return bytes;
}

// Only rank 0 sees a divided model whole. The others vouch for it if their replica's copy is the
// same.
std::string AgreeOnHash(const Replica& replica, Group& group, const std::string& hash) {
  const std::string own = std::to_string(FingerprintOfCopy(
      *replica.place, replica.model->parameters, replica.WeightsOf(replica.KeptStep())));
  const bool same = group.AllGatherBytes(own)[0] == own;
  const std::string first = group.AllGatherBytes(hash)[0];
  return same ? first : own;
}

}  // namespace

v1::Result MakeResult(const Replica& replica, const Predictor& predictor,
                      const Validation& validation, Group& group, const BlobStore& store) {
  const v1::LoopState& loop = replica.loop;
  v1::Result result;
  result.set_step(replica.KeptStep());
  result.set_last_step(loop.step());
  result.set_best_step(loop.best_step() > 0 ? loop.best_step() : loop.step());
  result.set_train_tokens(loop.tokens());
  result.set_train_seconds(loop.train_seconds());
  result.set_train_examples(replica.settings.Trains() ? std::ssize(replica.dataset.parts.train)
                                                      : 0);
  result.set_skipped_rows(replica.dataset.report.skipped_rows);
  result.set_ranks(group.size());
  result.set_validation_examples(validation.examples);
  if (validation.loss) result.set_validation_loss(*validation.loss);
  if (validation.bits_per_byte) result.set_validation_bits_per_byte(*validation.bits_per_byte);
  if (replica.swap) *result.mutable_tokenizer() = *replica.swap;
  if (replica.settings.Trains()) result.set_state_bytes(StateBytes(replica));
  if (group.rank() == 0) predictor.Report(store, result);
  if (group.rank() == 0 && !replica.findings.trace.empty())
    *result.add_outputs() = MakeFile(kTraceFile, store.Add(TraceFile(replica.findings)));
  if (!replica.settings.Trains() && result.test().has_loss()) {
    result.set_validation_loss(result.test().loss());
    result.set_validation_examples(result.test().examples());
    if (result.test().has_bits_per_byte())
      result.set_validation_bits_per_byte(result.test().bits_per_byte());
  }

  const ModelExporter exporter = replica.Exporter();
  const bool writes = group.rank() == 0 && replica.settings.Trains();
  const bool divided = !replica.coordinate().HoldsAll();
  const auto export_step = [&](int64_t step) {
    v1::ExportedModel model;
    if (writes) {
      model = exporter.Export(replica.WeightsOf(step), store);
    } else {
      model.set_weights_sha256(exporter.HashWeights(replica.WeightsOf(step)));
    }
    model.set_step(step);
    return model;
  };
  const v1::ExportedModel kept = export_step(result.step());
  result.set_weights_sha256(divided ? AgreeOnHash(replica, group, kept.weights_sha256())
                                    : kept.weights_sha256());
  *result.mutable_files() = kept.files();
  if (result.best_step() == result.last_step() || !(writes || divided)) return result;
  const v1::ExportedModel other =
      export_step(result.step() == result.last_step() ? result.best_step() : result.last_step());
  if (writes) *result.mutable_other() = other;
  // With no cluster a rank now ends, and rank 0 must have had all that it sent.
  if (divided) group.Confirm();
  return result;
}

}  // namespace muster
