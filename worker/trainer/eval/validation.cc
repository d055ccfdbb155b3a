#include "worker/trainer/eval/validation.h"

#include <cmath>
#include <numbers>

#include "worker/trainer/kernels/trace.h"

namespace muster {

std::optional<double> BitsPerByte(double loss, double bytes) {
  const double bits = loss / std::numbers::ln2 / bytes;
  return std::isfinite(bits) ? std::optional(bits) : std::nullopt;
}

Validation Validate(const PreparedJob& job, RankPlace& place, const Model& model,
                    const Pulse& pulse, int64_t limit) {
  const std::vector<ExampleId> examples =
      SampleOf(job.dataset.parts.validation, limit, job.settings.data);
  if (examples.empty()) return {};
  const TraceSpan span("validation");
  enum : uint8_t { kLoss, kTokens, kExamples, kBytes };
  std::vector<double> own(4);
  for (const MicroBatch& micro_batch : job.OwnShare(place, examples)) {
    const Batch batch = job.Pack(model, micro_batch, /*step=*/0);
    own[kLoss] += model.Loss(batch).item<double>();
    own[kTokens] += static_cast<double>(batch.labels_t.numel());
    own[kExamples] += static_cast<double>(micro_batch.size());
    for (const ExampleId id : micro_batch) own[kBytes] += job.TargetBytes(id);
    job.dataset.examples.ReleasePages();
    pulse();
  }
  if (!place.coordinate().Leads()) std::ranges::fill(own, 0);
  const RankTable table = place.world().AllGather(own);
  return {Total(table, kLoss) / Total(table, kTokens), std::llround(Total(table, kExamples)),
          BitsPerByte(Total(table, kLoss), Total(table, kBytes))};
}

}  // namespace muster
