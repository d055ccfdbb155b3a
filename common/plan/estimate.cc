#include "common/plan/estimate.h"

#include <algorithm>

#include "common/models/families.h"
#include "common/plan/stage_cost.h"

namespace muster {
namespace {

constexpr double kGpuRuntimeBytes = 800e6;  // CUDA's context, cuBLAS and NCCL.
constexpr double kHostRuntimeBytes = 250e6;
constexpr double kTokenizerBytes = 300;  // For each piece.
constexpr double kMessageSeconds = 200e-6;
constexpr size_t kPricedBatches = 64;

StepLoad DivideStep(std::vector<Workload::Example> examples, const PlannedJob& job,
                    const MeshCoordinate& coordinate) {
  const auto length = [](Workload::Example example) { return example.source + example.target; };
  std::ranges::stable_sort(examples, std::greater(), length);
  std::vector<int64_t> tokens(examples.size());
  std::ranges::transform(examples, tokens.begin(), length);
  StepLoad step;
  for (const auto& share : ShareOut(tokens, coordinate, job.settings.train.micro_batch_tokens)) {
    TokenLoad replica;
    for (const std::vector<size_t>& places : share) {
      TokenLoad& batch = step.batches.emplace_back();
      for (const size_t place : places) {
        for (TokenLoad* load : {&batch, &replica, &step.whole})
          load->Add(examples[place], job.model);
      }
    }
    step.rounds = std::max(step.rounds, static_cast<double>(share.size()));
    if (replica.source + replica.decoder > step.busiest.source + step.busiest.decoder)
      step.busiest = replica;
  }
  // The first are the longest, and the fullest.
  if (step.batches.size() > kPricedBatches) step.batches.resize(kPricedBatches);
  return step;
}

double StepSeconds(const StageCost& stage, const StepLoad& step, const MeshCoordinate& coordinate,
                   const Hardware& hardware) {
  const StageCost::Traffic sent = stage.Sent(step);
  const double passes = stage.PassSeconds(step);
  const double busy = passes + sent.blocking / hardware.network + sent.messages * kMessageSeconds;
  // A pipeline takes one more round for each later stage, to fill and to drain.
  return busy * (step.rounds + coordinate.layout.pipeline - 1) / step.rounds +
         std::max(sent.background / hardware.network - stage.OverlapSeconds(step), 0.0) +
         stage.UpdateSeconds();
}

}  // namespace

PlannedJob PlannedJob::Of(const JobSettings& settings, const Json& config,
                          const std::optional<Workload>& workload) {
  TransformerSpec model = ReadTransformerSpec(config);
  if (const auto& swap = settings.model.swap_tokenizer) model.vocabulary.size = swap->vocab_size;
  if (settings.model.trim_vocabulary && workload)
    model.vocabulary.size = std::min(model.vocabulary.size, workload->job_rows);
  return {settings, model, workload ? *workload : Workload::AtItsLimits(settings, model)};
}

bool Estimate::FitsIn(const Hardware& hardware) const {
  if (!hardware.gpu) return memory_bytes + host_bytes <= hardware.memory;
  return memory_bytes <= hardware.memory &&
         (hardware.host_memory == 0 || host_bytes <= hardware.host_memory);
}

Estimate Predict(const PlannedJob& job, const Parallelism& layout, const Hardware& hardware) {
  MeshCoordinate coordinate{layout, 0, hardware.ranks};
  // Listing the sublayers costs more than pricing a stage, so all stages share one list.
  const std::vector<SublayerShape> shapes = ShapesOf(job.model, layout.tensor);
  const std::vector<int64_t> cuts = CutPipeline(job.model, job.workload, layout.pipeline);
  const double runtime =
      hardware.gpu
          ? kGpuRuntimeBytes
          : kHostRuntimeBytes + kTokenizerBytes * static_cast<double>(job.model.vocabulary.size);
  const auto steps = static_cast<double>(job.workload.steps.size());
  Estimate estimate{.layout = layout};
  double share = 0;
  for (const auto& examples : job.workload.steps) {
    const StepLoad step = DivideStep(examples, job, coordinate);
    double slowest = 0;
    for (int stage = 0; stage < layout.pipeline; ++stage) {
      coordinate.rank = coordinate.RankAt(0, stage, 0);
      const StageCost cost(job, hardware, coordinate, shapes, cuts);
      const double kept = cost.Kept(step);
      estimate.memory_bytes =
          std::max(estimate.memory_bytes,
                   runtime + cost.State(/*only_certain=*/false) + kept + cost.Scratch(step));
      estimate.least_bytes = std::max(estimate.least_bytes, cost.State(/*only_certain=*/true) +
                                                                (job.workload.measured ? kept : 0));
      estimate.host_bytes = std::max(estimate.host_bytes, cost.HostMemory());
      share = std::max(share, cost.Share());
      const StageCost::Traffic sent = cost.Sent(step);
      estimate.wire_bytes += (sent.blocking + sent.background) / layout.pipeline / steps;
      slowest = std::max(slowest, StepSeconds(cost, step, coordinate, hardware));
    }
    estimate.step_seconds += slowest / steps;
  }
  estimate.recovers_live = coordinate.replicas() > 1 && !coordinate.InLockstep();
  if (estimate.recovers_live || !layout.Splits()) return estimate;
  estimate.snapshot_bytes = 4 * share;
  Estimate with_snapshots = estimate;
  with_snapshots.host_bytes += estimate.snapshot_bytes;
  estimate.recovers_live = hardware.ranks > 1 && with_snapshots.FitsIn(hardware);
  // The last whole snapshot is oldest just before the next has arrived.
  const double cost = share / kBusRate + share / hardware.network;
  if (estimate.recovers_live) estimate.redo_seconds = SnapshotPeriod(cost) + cost;
  return estimate;
}

}  // namespace muster
