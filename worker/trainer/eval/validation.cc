#include "worker/trainer/eval/validation.h"

#include <cmath>
#include <numbers>

#include "worker/trainer/eval/prediction.h"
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
  Validation validation{Total(table, kLoss) / Total(table, kTokens),
                        std::llround(Total(table, kExamples)),
                        BitsPerByte(Total(table, kLoss), Total(table, kBytes))};
  const ValidationSettings& settings = job.settings.validation;
  if (settings.score.empty()) return validation;
  validation.scored =
      SampleOf(examples, std::max<int64_t>(settings.examples, 5000), job.settings.data);
  const Predictor predictor(job, model, validation.scored);
  validation.predictions = predictor.Run(place, pulse);
  // Processors may round a logarithm differently, and ranks must agree on which step is the best.
  const double score = predictor.Report(validation.predictions, [](std::string_view) {})
                           .scorer()
                           ->ValueOf(settings.score);
  validation.score = place.world().AllGather({score})[0][0];
  return validation;
}

}  // namespace muster
