#include "worker/trainer/loop/step.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/optim/loss_scale.h"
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

std::vector<int64_t> UsedTokens(const Replica& replica, std::span<const ExampleId> examples) {
  std::set<int64_t> used = {replica.model->decoder_start.value_or(0)};
  for (const ExampleId id : examples) {
    for (const auto tokens :
         {replica.dataset.examples.Source(id), replica.dataset.examples.Target(id)}) {
      for (const int32_t token : replica.ModelIds(tokens)) used.insert(token);
    }
  }
  return {used.begin(), used.end()};
}

class Stopwatch {
 public:
  explicit Stopwatch(const Replica& replica) : mesh_(replica.place->mesh()) {}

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
  std::vector<Batch> batches;
  std::vector<int64_t> used_tokens;
  at::Tensor used_rows;  // As in Update.
  Seconds time_taken{};
};

Work Prepare(Replica& replica, int64_t step) {
  const TraceSpan span("data");
  const Stopwatch watch(replica);
  const std::vector<ExampleId> examples = replica.plan.ExamplesOf(step);
  Work work{.examples = std::ssize(examples), .used_tokens = UsedTokens(replica, examples)};
  for (const ExampleId id : examples)
    work.target_tokens += std::ssize(replica.dataset.examples.Target(id));
  for (const MicroBatch& micro_batch : OwnShare(replica, examples))
    work.batches.push_back(replica.Pack(micro_batch, step));
  if (step % 16 == 0) replica.dataset.examples.ReleasePages();
  replica.dataset.examples.Prefetch(replica.plan.ExamplesOf(step + 1));
  work.time_taken = watch.Busy();
  return work;
}

// Leaves the whole step's gradients with their owners, multiplied by `loss_scale`.
StepOutcome ComputeGradients(Replica& replica, Group& group, Work& work, double loss_scale,
                             SaveVote vote, const Pulse& pulse) {
  const Stopwatch watch(replica);
  const TrainSettings& train = replica.settings.train;
  const MeshCoordinate& coordinate = replica.coordinate();
  const auto target_tokens = static_cast<double>(work.target_tokens);
  GradientSum sum(*replica.place, *replica.model, work.used_tokens,
                  train.sends_bf16 ? at::kBFloat16 : at::kFloat);
  work.used_rows = sum.used_rows();
  const auto loss = RunBatches(*replica.model, coordinate, work.batches,
                               {loss_scale / target_tokens, train.activation_checkpointing},
                               [&](int64_t sublayer, bool last_batch) {
                                 pulse();
                                 sum.Advance(sublayer, last_batch);
                               })
                        .item<double>();
  const Seconds own_time = watch.Busy();
  double tokens = 0;
  for (const Batch& batch : work.batches) tokens += static_cast<double>(batch.tokens);

  sum.Finish();
  enum : uint8_t { kLoss, kSquaredNorm, kTokens, kSeconds, kDue, kBusy, kMemory };
  const RankTable table =
      group.AllGather({coordinate.Leads() ? loss : 0, sum.ShareOfSquaredNorm(), tokens,
                       own_time.count(), vote.due ? 1.0 : 0.0, vote.busy ? 1.0 : 0.0,
                       static_cast<double>(PeakMemoryBytes(replica.device))});
  StepOutcome outcome{.vote = {Total(table, kDue) > 0, Total(table, kBusy) > 0}};
  // Ranks can't be compared if they are stages, or mostly work on other replicas' tokens.
  const auto [fewest, most] = std::ranges::minmax(Column(table, kTokens));
  if (coordinate.layout.pipeline == 1 && (!coordinate.InLockstep() || 3 * fewest >= 2 * most)) {
    outcome.rank_seconds = Column(table, kSeconds);
    outcome.rank_tokens = Column(table, kTokens);
  }
  v1::StepMetrics& metrics = outcome.metrics;
  metrics.set_step(replica.loop.step() + 1);
  metrics.set_loss(Total(table, kLoss) / target_tokens);
  metrics.set_grad_norm(std::sqrt(Total(table, kSquaredNorm)) / loss_scale);
  metrics.set_tokens(std::llround(Total(table, kTokens)) / coordinate.layout.replica_size());
  metrics.set_target_tokens(work.target_tokens);
  metrics.set_examples(work.examples);
  metrics.set_epoch(replica.plan.EpochsAfter(metrics.step()));
  metrics.set_ranks(group.size());
  metrics.set_data_seconds(work.time_taken.count());
  metrics.set_peak_memory_bytes(std::llround(std::ranges::max(Column(table, kMemory))));
  return outcome;
}

// A step is a pure function, so it can be repeated: with a lower scale if fp16 overflowed, and
// otherwise once, to tell a hardware glitch from a diverged run.
StepOutcome ComputeFiniteGradients(Replica& replica, Group& group, Work& work, LossScale& scale,
                                   SaveVote vote, const Pulse& pulse) {
  for (bool repeated = false;; replica.model->parameters.ReplaceGradients()) {
    StepOutcome outcome = ComputeGradients(replica, group, work, scale.value(), vote, pulse);
    const v1::StepMetrics& metrics = outcome.metrics;
    if (std::isfinite(metrics.loss() + metrics.grad_norm())) return outcome;
    if (std::isfinite(metrics.loss()) && scale.Halve()) {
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
double LearningRate(const Replica& replica, int64_t step, std::optional<ParameterGroup> group) {
  const TrainSettings& train = replica.settings.train;
  const int64_t steps = replica.plan.total_steps();
  Schedule schedule{train.schedule, train.learning_rate, train.warmup_steps, steps};
  if (train.learning_rate > 0) schedule.floor = train.final_learning_rate / train.learning_rate;
  if (train.warmup_ratio)
    schedule.warmup_steps =
        std::llround(std::ceil(*train.warmup_ratio * static_cast<double>(steps)));
  if (group) schedule.peak = train.learning_rates.at(static_cast<size_t>(*group));
  return schedule.RateAt(step);
}

std::optional<Pooling> PoolingOf(const Replica& replica, Group& group) {
  if (replica.coordinate().HoldsAll()) return std::nullopt;
  return Pooling{
      [&](const ParameterInfo& info) { return replica.place->ShareOf(info, group.rank()); },
      [&](const at::Tensor& x) { x.copy_(group.Finish(group.StartSum(x.to(group.device())))); }};
}

void UpdateWeights(Replica& replica, Group& group, const Work& work, const v1::StepMetrics& metrics,
                   double loss_scale) {
  const TraceSpan span("optimizer");
  const TrainSettings& train = replica.settings.train;
  const int64_t step = metrics.step();
  const Update update{
      .step = step,
      .learning_rate = [&replica,
                        step](ParameterGroup of) { return LearningRate(replica, step, of); },
      .weight_decay = train.weight_decay,
      .gradient_scale = ClippingFactor(metrics.grad_norm(), train.clip_norm) / loss_scale,
      .used_rows = work.used_rows,
      .vocabulary_steps = train.embeddings_only_steps};
  replica.optimizer->Prepare(update, PoolingOf(replica, group));
  replica.prepared = update;
  // No other rank may have this one's part. If any gets past here, all can finish the step alone.
  if (!replica.coordinate().HoldsAll()) group.Confirm();
  replica.ApplyUpdate();
}

void NoteLostUpdates(const Replica& replica, Group& group, v1::StepMetrics& metrics) {
  RankTable counts = {replica.optimizer->CountUpdates()};
  if (counts[0].empty()) return;
  try {
    if (!replica.coordinate().HoldsAll()) counts = group.AllGather(counts[0]);
  } catch (const std::runtime_error& error) {
    // The step is taken and must be reported. The group will throw again.
    spdlog::debug("counting only this rank's lost updates: {}", error.what());
  }
  for (size_t i = 0; i < kGroupNames.size(); ++i) {
    const auto has_it = [&](const ParameterInfo& info) {
      return static_cast<size_t>(info.group) == i && replica.model->parameters.Trains(info);
    };
    if (std::ranges::any_of(replica.model->parameters.infos(), has_it)) {
      (*metrics.mutable_lost_updates())[kGroupNames.at(i)] =
          Total(counts, 2 * i + 1) / std::max(Total(counts, 2 * i), 1.0);
    }
  }
}

}  // namespace

StepOutcome TakeStep(Replica& replica, Group& group, SaveVote vote, const Pulse& pulse) {
  const TraceSpan span("step");
  const Stopwatch watch(replica);
  const int64_t step = replica.loop.step() + 1;
  Work work = Prepare(replica, step);
  replica.model->parameters.TrainOnlyVocabulary(step <=
                                                replica.settings.train.embeddings_only_steps);
  LossScale scale(PrecisionOf(replica.settings.train, replica.device) == Precision::kFp16, step,
                  {replica.loop.loss_scale_halvings(), replica.loop.loss_scale_step()});
  StepOutcome outcome = ComputeFiniteGradients(replica, group, work, scale, vote, pulse);
  v1::StepMetrics& metrics = outcome.metrics;
  UpdateWeights(replica, group, work, metrics, scale.value());
  NoteLostUpdates(replica, group, metrics);
  replica.loop.set_loss_scale_halvings(scale.state().halvings);
  replica.loop.set_loss_scale_step(scale.state().changed_at);
  metrics.set_learning_rate(LearningRate(replica, step, std::nullopt));
  metrics.set_step_seconds(watch.Elapsed().count());
  metrics.set_communication_seconds(watch.Waited().count());
  metrics.set_compute_seconds(metrics.step_seconds() - metrics.data_seconds() -
                              metrics.communication_seconds());
  metrics.set_time(UnixMilliseconds());
  replica.loop.set_step(metrics.step());
  replica.loop.set_tokens(replica.loop.tokens() + metrics.tokens());
  replica.loop.set_train_seconds(replica.loop.train_seconds() + metrics.step_seconds());
  metrics.set_train_seconds(replica.loop.train_seconds());
  return outcome;
}

std::vector<MicroBatch> OwnShare(const Replica& replica, std::span<const ExampleId> examples) {
  std::vector<MicroBatch> batches =
      ShareOf(replica.dataset.examples, examples, replica.coordinate(),
              replica.settings.train.micro_batch_tokens);
  batches.resize(replica.place->Passes(std::ssize(batches)));
  return batches;
}

double Total(const RankTable& table, size_t column) {
  double total = 0;
  for (const auto& row : table) total += row[column];
  return total;
}

}  // namespace muster
