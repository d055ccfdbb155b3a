#include "worker/trainer/loop/step.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/loop/parcel_plan.h"
#include "worker/trainer/optim/schedule.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/parallel/gradient_sum.h"

namespace muster {
namespace {

std::vector<double> Column(const RankTable& table, size_t column) {
  std::vector<double> values;
  for (const auto& row : table) values.push_back(row[column]);
  return values;
}

std::vector<int64_t> UsedTokens(const Rank& rank, std::span<const ExampleId> examples) {
  std::set<int64_t> used = {rank.model().decoder_start.value_or(0)};
  for (const ExampleId id : examples) {
    for (const auto tokens :
         {rank.job().dataset.examples.Source(id), rank.job().dataset.examples.Target(id)}) {
      for (const int32_t token : rank.job().ModelIds(tokens)) used.insert(token);
    }
  }
  return {used.begin(), used.end()};
}

class Stopwatch {
 public:
  explicit Stopwatch(const Rank& rank) : mesh_(rank.place().mesh()) {}

  Seconds Elapsed() const { return Clock::now() - start_; }
  Seconds Waited() const { return Seconds(mesh_.seconds_waited() - waited_before_); }
  Seconds Busy() const { return Elapsed() - Waited(); }

 private:
  const Mesh& mesh_;
  Clock::time_point start_ = Clock::now();
  double waited_before_ = mesh_.seconds_waited();
};

// What a rank needs for a step.
struct Work {
  int64_t examples = 0;  // These two are over all ranks.
  int64_t target_tokens = 0;
  std::optional<ParcelPlan> parcels;
  std::vector<Batch> batches;
  std::vector<int64_t> used_tokens;
  at::Tensor used_rows;  // As in Update.
  Seconds time_taken{};
};

Work Prepare(const Rank& rank, int64_t step, const StepSpeeds& speeds) {
  const TraceSpan span("data");
  const Stopwatch watch(rank);
  const std::vector<ExampleId> examples = rank.job().plan.ExamplesOf(step);
  Work work{.examples = std::ssize(examples), .used_tokens = UsedTokens(rank, examples)};
  for (const ExampleId id : examples)
    work.target_tokens += std::ssize(rank.job().dataset.examples.Target(id));
  if (rank.place().by_parcel())
    work.parcels = PlanParcels(rank.job(), rank.coordinate(), examples, speeds);
  for (const MicroBatch& micro_batch :
       work.parcels ? work.parcels->batches : rank.job().OwnShare(rank.place(), examples))
    work.batches.push_back(rank.job().Pack(rank.model(), micro_batch, step));
  if (step % 16 == 0) rank.job().dataset.examples.ReleasePages();
  rank.job().dataset.examples.Prefetch(rank.job().plan.ExamplesOf(step + 1));
  work.time_taken = watch.Busy();
  return work;
}

std::unique_ptr<StepSum> SumFor(const Rank& rank, Work& work, SumScales& scales) {
  if (work.parcels) {
    return std::make_unique<ParcelSum>(rank.place(), rank.model(), work.parcels->step, work.batches,
                                       work.used_tokens, scales);
  }
  const TrainSettings& train = rank.job().settings.train;
  return std::make_unique<GradientSum>(
      rank.place(), rank.model(), work.used_tokens, train.send_gradients,
      RandomKey(train.seed, RandomUse::kSentGradients, rank.state().loop().step() + 1));
}

// Leaves the whole step's gradients with their owners, multiplied by the loss's scale.
StepOutcome ComputeGradients(const Rank& rank, Work& work, StepScales& scales, SaveVote vote,
                             const Pulse& pulse) {
  const Stopwatch watch(rank);
  const TrainSettings& train = rank.job().settings.train;
  const MeshCoordinate& coordinate = rank.coordinate();
  const auto target_tokens = static_cast<double>(work.target_tokens);
  const double loss_scale = scales.loss.value();
  const std::unique_ptr<StepSum> sum = SumFor(rank, work, scales.sums);
  work.used_rows = sum->used_rows();
  SparseTally tally;
  const auto loss = RunBatches(rank.model(), coordinate, work.batches,
                               {.scale = loss_scale / target_tokens,
                                .recompute = train.activation_checkpointing,
                                .label_smoothing = train.label_smoothing,
                                .sparse_head = train.sparse_head ? &tally : nullptr},
                               [&](int64_t sublayer, bool last_batch) {
                                 pulse();
                                 sum->Advance(sublayer, last_batch);
                               })
                        .item<double>();
  const Seconds own_time = watch.Busy();
  double tokens = 0;
  for (const Batch& batch : work.batches) tokens += static_cast<double>(batch.tokens);

  sum->Finish();
  enum : uint8_t {
    kLoss,
    kSquaredNorm,
    kTokens,
    kSeconds,
    kDue,
    kBusy,
    kSnapshot,
    kMemory,
    kLogits,
    kKept,
    kHeadSeconds
  };
  const RankTable table = rank.world().AllGather(
      {coordinate.Leads() ? loss : 0, sum->ShareOfSquaredNorm(), tokens, own_time.count(),
       vote.due ? 1.0 : 0.0, vote.busy ? 1.0 : 0.0, vote.snapshot ? 1.0 : 0.0,
       static_cast<double>(PeakMemoryBytes(rank.device())), tally.entries, tally.kept,
       work.parcels ? work.parcels->step.head_seconds : 0});
  StepOutcome outcome{.vote = {Total(table, kDue) > 0, Total(table, kBusy) > 0,
                               Total(table, kSnapshot) == coordinate.ranks}};
  outcome.rank_seconds = Column(table, kSeconds);
  outcome.head_seconds = Column(table, kHeadSeconds);
  // Ranks can't be compared if they are stages, or mostly work on other replicas' tokens.
  const auto [fewest, most] = std::ranges::minmax(Column(table, kTokens));
  if (!work.parcels && coordinate.layout.pipeline == 1 &&
      (!coordinate.InLockstep() || 3 * fewest >= 2 * most))
    outcome.rank_tokens = Column(table, kTokens);
  v1::StepMetrics& metrics = outcome.metrics;
  metrics.set_step(rank.state().loop().step() + 1);
  metrics.set_loss(Total(table, kLoss) / target_tokens);
  metrics.set_grad_norm(std::sqrt(Total(table, kSquaredNorm)) / loss_scale);
  metrics.set_tokens(std::llround(Total(table, kTokens)) / coordinate.layout.replica_size());
  metrics.set_target_tokens(work.target_tokens);
  metrics.set_examples(work.examples);
  metrics.set_epoch(rank.job().plan.EpochsAfter(metrics.step()));
  metrics.set_ranks(coordinate.ranks);
  metrics.set_data_seconds(work.time_taken.count());
  metrics.set_peak_memory_bytes(std::llround(std::ranges::max(Column(table, kMemory))));
  if (Total(table, kLogits) > 0) metrics.set_head_kept(Total(table, kKept) / Total(table, kLogits));
  return outcome;
}

// A step is a pure function, so it can be repeated: with other scales if fp16 or an integer sum
// overflowed, and otherwise once, to tell a hardware glitch from a diverged run.
StepOutcome ComputeFiniteGradients(Rank& rank, Work& work, StepScales& scales, SaveVote vote,
                                   const Pulse& pulse) {
  LossScale& scale = scales.loss;
  for (bool repeated = false;; rank.state().DropGradients()) {
    StepOutcome outcome = ComputeGradients(rank, work, scales, vote, pulse);
    const v1::StepMetrics& metrics = outcome.metrics;
    if (std::isfinite(metrics.loss() + metrics.grad_norm())) {
      if (!scales.sums.misfit()) return outcome;
      spdlog::info("repeating step {} with new scales for its integer sums", metrics.step());
    } else if (std::isfinite(metrics.loss()) && scale.Halve()) {
      spdlog::info("step {} overflowed fp16; repeating it with a loss scale of {}", metrics.step(),
                   scale.value());
    } else if (!std::exchange(repeated, true)) {
      spdlog::warn("step {} gave a non-finite loss or gradient; repeating it", metrics.step());
    } else {
      FailInvalid(
          "the loss or its gradient is not finite at step {}, twice over; {}{}", metrics.step(),
          scale.in_use() ? "this model may overflow fp16, so try another train.precision; or " : "",
          metrics.step() == 1 ? "check the model's weights"
                              : "lower train.learning_rate, or set train.clip_norm");
    }
  }
}

// Of the parameters that have no rate of their own, if there is no `group`.
double LearningRate(const PreparedJob& job, int64_t step, std::optional<ParameterGroup> group) {
  const TrainSettings& train = job.settings.train;
  const auto earlier = std::ranges::lower_bound(train.earlier_steps, step);
  const int64_t steps = earlier == train.earlier_steps.end() ? job.plan.total_steps() : *earlier;
  Schedule schedule{train.schedule, train.learning_rate, train.warmup_steps, steps};
  if (train.learning_rate > 0) schedule.floor = train.final_learning_rate / train.learning_rate;
  if (train.warmup_ratio)
    schedule.warmup_steps =
        std::llround(std::ceil(*train.warmup_ratio * static_cast<double>(steps)));
  if (group) schedule.peak = train.learning_rates.at(static_cast<size_t>(*group));
  return schedule.RateAt(step);
}

std::optional<Pooling> PoolingOf(const Rank& rank) {
  if (rank.coordinate().HoldsAll()) return std::nullopt;
  Group& world = rank.world();
  return Pooling{
      [&](const ParameterInfo& info) { return rank.place().ShareOf(info, world.rank()); },
      [&](const at::Tensor& x) { x.copy_(world.Finish(world.StartSum(x.to(world.device())))); }};
}

Update UpdateOf(const PreparedJob& job, const Work& work, const v1::StepMetrics& metrics,
                double loss_scale) {
  const TrainSettings& train = job.settings.train;
  const int64_t step = metrics.step();
  return {.step = step,
          .learning_rate = [&job, step](ParameterGroup of) { return LearningRate(job, step, of); },
          .weight_decay = train.weight_decay,
          .gradient_scale = ClippingFactor(metrics.grad_norm(), train.clip_norm) / loss_scale,
          .used_rows = work.used_rows,
          .vocabulary_steps = train.embeddings_only_steps};
}

void NoteLostUpdates(const Rank& rank, v1::StepMetrics& metrics) {
  RankTable counts = {rank.state().optimizer().CountUpdates()};
  if (counts[0].empty()) return;
  try {
    if (!rank.coordinate().HoldsAll()) counts = rank.world().AllGather(counts[0]);
  } catch (const std::runtime_error& error) {
    // The step is taken and must be reported. The group will throw again.
    spdlog::debug("counting only this rank's lost updates: {}", error.what());
  }
  for (size_t i = 0; i < kGroupNames.size(); ++i) {
    const auto has_it = [&](const ParameterInfo& info) {
      return static_cast<size_t>(info.group) == i && rank.model().parameters.Trains(info);
    };
    if (std::ranges::any_of(rank.model().parameters.infos(), has_it)) {
      (*metrics.mutable_lost_updates())[kGroupNames.at(i)] =
          Total(counts, 2 * i + 1) / std::max(Total(counts, 2 * i), 1.0);
    }
  }
}

void NoteSpeeds(const ParcelPlan& plan, StepOutcome& outcome, StepSpeeds& speeds) {
  std::vector<double> layer_seconds = outcome.rank_seconds;
  std::vector<double> work = plan.in_layers;
  for (size_t rank = 0; rank < work.size(); ++rank) {
    layer_seconds[rank] -= outcome.head_seconds[rank];
    work[rank] += plan.in_head[rank];
  }
  speeds.layers.Note(plan.in_layers, layer_seconds);
  speeds.head.Note(plan.in_head, outcome.head_seconds);
  const double total = std::accumulate(work.begin(), work.end(), 0.0);
  for (const double own : work) outcome.metrics.add_shares(own / total);
}

}  // namespace

StepOutcome TakeStep(Rank& rank, StepSpeeds& speeds, SaveVote vote, Seconds stood_still,
                     const Pulse& pulse) {
  const TraceSpan span("step");
  const Stopwatch watch(rank);
  TrainingState& state = rank.state();
  const int64_t step = state.loop().step() + 1;
  Work work = Prepare(rank, step, speeds);
  state.BeginStep();
  StepScales scales = state.Scales();
  StepOutcome outcome = ComputeFiniteGradients(rank, work, scales, vote, pulse);
  if (work.parcels) NoteSpeeds(*work.parcels, outcome, speeds);
  v1::StepMetrics& metrics = outcome.metrics;
  const TraceSpan updating("optimizer");
  state.PrepareUpdate(UpdateOf(rank.job(), work, metrics, scales.loss.value()), PoolingOf(rank));
  // No other rank may have this one's part. If any gets past here, all can finish the step alone.
  if (!rank.coordinate().HoldsAll()) rank.world().Confirm();
  state.CommitStep(metrics, scales, [&] {
    NoteLostUpdates(rank, metrics);
    metrics.set_learning_rate(LearningRate(rank.job(), step, std::nullopt));
    metrics.set_step_seconds(watch.Elapsed().count());
    metrics.set_communication_seconds(watch.Waited().count());
    metrics.set_compute_seconds(metrics.step_seconds() - metrics.data_seconds() -
                                metrics.communication_seconds());
    metrics.set_save_seconds(stood_still.count());
    metrics.set_time(UnixMilliseconds());
  });
  return outcome;
}

}  // namespace muster
