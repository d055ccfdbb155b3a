#include "worker/trainer/loop/validation.h"

#include <cmath>
#include <numbers>

#include "worker/trainer/kernels/trace.h"

namespace muster {

std::optional<double> BitsPerByte(double loss, double bytes) {
  const double bits = loss / std::numbers::ln2 / bytes;
  return std::isfinite(bits) ? std::optional(bits) : std::nullopt;
}

Validation Validate(const Replica& replica, Group& group, const Pulse& pulse, int64_t limit) {
  const std::vector<ExampleId> examples =
      SampleOf(replica.dataset.parts.validation, limit, replica.settings.data);
  if (examples.empty()) return {};
  const TraceSpan span("validation");
  enum : uint8_t { kLoss, kTokens, kExamples, kBytes };
  std::vector<double> own(4);
  for (const MicroBatch& micro_batch : OwnShare(replica, examples)) {
    const Batch batch = replica.Pack(micro_batch, /*step=*/0);
    own[kLoss] += replica.model->Loss(batch).item<double>();
    own[kTokens] += static_cast<double>(batch.labels_t.numel());
    own[kExamples] += static_cast<double>(micro_batch.size());
    for (const ExampleId id : micro_batch) own[kBytes] += replica.TargetBytes(id);
    replica.dataset.examples.ReleasePages();
    pulse();
  }
  if (!replica.coordinate().Leads()) std::ranges::fill(own, 0);
  const RankTable table = group.AllGather(own);
  return {Total(table, kLoss) / Total(table, kTokens), std::llround(Total(table, kExamples)),
          BitsPerByte(Total(table, kLoss), Total(table, kBytes))};
}

bool IsValidationDue(const Replica& replica, const v1::StepMetrics& row) {
  const JobSettings& settings = replica.settings;
  if (settings.validation.examples == 0 || replica.dataset.parts.validation.empty()) return false;
  // The last weights need this validation only to be compared with earlier ones.
  if (row.step() == replica.plan.total_steps()) return replica.loop.best_step() > 0;
  return replica.Passed(settings.validation.every, row);
}

v1::StepMetrics ValidateLastStep(Replica& replica, Group& group, const Pulse& pulse) {
  const Validation validation =
      Validate(replica, group, pulse, replica.settings.validation.examples);
  const double loss = validation.loss.value_or(NAN);
  v1::LoopState loop = replica.loop;
  v1::StepMetrics row = loop.unvalidated();
  loop.clear_unvalidated();
  if (std::isfinite(loss)) row.set_validation_loss(loss);
  if (validation.bits_per_byte) row.set_validation_bits_per_byte(*validation.bits_per_byte);
  if (std::isfinite(loss) && (loop.best_step() == 0 || loss < loop.best_loss())) {
    loop.set_best_step(loop.step());
    loop.set_best_loss(loss);
    loop.set_validations_since_best(0);
  } else {
    loop.set_validations_since_best(loop.validations_since_best() + 1);
  }
  replica.AdoptLoop(loop);
  replica.KeepWeightsIfBest();
  return row;
}

}  // namespace muster
