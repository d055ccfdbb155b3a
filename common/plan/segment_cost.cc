#include "common/plan/segment_cost.h"

#include <algorithm>
#include <cmath>

#include "common/base/text.h"
#include "common/job/sources.h"

namespace muster {
namespace {

constexpr double kFloat = 4;
constexpr double kGpuMemoryRate = 400e9;  // Bytes a second.
constexpr double kHostMemoryRate = 10e9;
constexpr double kBusRate = 6e9;  // Between the two, from memory that isn't pinned.

// Of what it sums, the share that each rank of an all-reduce sends.
double SumShare(double ranks) { return 2 * (ranks - 1) / ranks; }

bool IsLayer(StageShape stage) {
  return stage.kind != StageShape::Kind::kInput && stage.kind != StageShape::Kind::kOutput;
}

}  // namespace

SegmentCost::SegmentCost(const PlannedJob& job, const Hardware& hardware, const Seat& seat,
                         const std::vector<int64_t>& cuts)
    : job_(job),
      hardware_(hardware),
      seat_(seat),
      lane_(job.shape.OfLane(seat.layout.lanes)),
      first_(cuts[seat.segment()]),
      end_(cuts[seat.segment() + 1]),
      teams_(seat.teams()),
      width_(static_cast<double>(job.shape.width)),
      trains_(Trains(job.spec)),
      has_head_(end_ == cuts.back()),
      vocabulary_rows_(
          std::ceil(static_cast<double>(job.shape.vocabulary) / seat.vocabulary_parts())) {
  const v1::JobSpec::Train& train = job.spec.train();
  if (train.precision() == "bf16") element_ = 2;
  if (trains_ && train.optimizer() == "adamw")
    moments_ = element_ == 2 && train.rounding() == "compensated" ? 3 : 2;
  trains_vocabulary_ = trains_ && (!job.spec.model().lora().has_rank() ||
                                   SwapsTokenizer(job.spec) || train.embeddings_only_steps() > 0);
  for (int64_t stage = first_; stage < end_; ++stage) ++stages_[lane_.stages[stage]];
  for (const auto& [stage, count] : stages_) {
    const Weights weights = WeightsOf(stage);
    layers_.trained += count * weights.trained;
    layers_.fixed += count * weights.fixed;
    if (stage.kind == StageShape::Kind::kInput) embedding_ = vocabulary_rows_ * width_;
  }
  if (has_head_) (lane_.tied_head ? embedding_ : head_) = vocabulary_rows_ * width_;
}

SegmentCost::Weights SegmentCost::WeightsOf(StageShape stage) const {
  const v1::JobSpec::Lora& lora = job_.spec.model().lora();
  const std::vector<std::string> adapted = Split(lora.modules(), "\n");
  Weights weights;
  for (const MatrixShape& matrix : lane_.MatricesOf(stage)) {
    (trains_ && !lora.has_rank() ? weights.trained : weights.fixed) += matrix.size();
    if (adapted.empty() || std::ranges::count(adapted, matrix.module) > 0)
      weights.trained += static_cast<double>(lora.rank() * (matrix.outputs + matrix.inputs));
  }
  return weights;
}

double SegmentCost::Updated() const {
  return layers_.trained * ShareFrom(Sharding::kOptimizer) +
         (trains_vocabulary_ ? embedding_ + head_ : 0);
}

double SegmentCost::State(bool only_certain) const {
  const double moments = seat_.layout.host_optimizer && hardware_.gpu ? 0 : moments_;
  double elements = (layers_.all() + layers_.trained) * ShareFrom(Sharding::kAll) + embedding_ +
                    head_ + (trains_vocabulary_ ? embedding_ + head_ : 0) + moments * Updated();
  if (trains_vocabulary_ && !hardware_.gpu && !lane_.tied_head) {
    // A CPU maps only the pages of the rows that are used, and a row takes a page or two.
    const double rows = static_cast<double>(job_.workload.job_rows) / seat_.vocabulary_parts();
    const double mapped = only_certain ? 0 : rows * (width_ + 2048 / element_);
    elements -= (1 + moments) * std::max(embedding_ - mapped, 0.0);
  }
  return elements * element_;
}

double SegmentCost::HostMemory() const {
  const double vocabulary = trains_vocabulary_ ? embedding_ + head_ : 0;
  const bool validates =
      job_.spec.data().validation() != "0" && job_.spec.validation().examples() > 0;
  const double best = validates ? layers_.trained * ShareFrom(Sharding::kAll) + vocabulary : 0;
  const double saved = layers_.trained / teams_ + vocabulary / (seat_.InLockstep() ? 1 : teams_);
  const double moments = seat_.layout.host_optimizer && hardware_.gpu ? moments_ * Updated() : 0;
  return element_ * (best + saved * (1 + moments_ + (validates ? 1 : 0)) + moments);
}

// The input and its norm, each product's wide side, and attention's weights.
double SegmentCost::TapeOf(StageShape stage, const TokenLoad& load) const {
  if (stage.kind == StageShape::Kind::kInput) return 0;
  const double tokens = load.TokensIn(stage);
  double floats = 2 * tokens * width_ + load.PairsIn(stage) * static_cast<double>(lane_.heads);
  const std::vector<MatrixShape> matrices = lane_.MatricesOf(stage);
  for (const MatrixShape& matrix : matrices) {
    floats += static_cast<double>(&matrix == &matrices.back() ? matrix.inputs : matrix.outputs) *
              (matrix.reads_memory ? load.source : tokens);
  }
  return kFloat * floats;
}

double SegmentCost::Kept(const StepLoad& step) const {
  if (!trains_) return 0;
  const bool recompute = job_.spec.train().activation_checkpointing();
  double most = 0;
  double sum = 0;
  for (const TokenLoad& load : step.batches) {
    double kept = 0;
    for (const auto& [stage, count] : stages_)
      kept += count * (recompute ? kFloat * load.TokensIn(stage) * width_ : TapeOf(stage, load));
    most = std::max(most, kept);
    sum += kept;
  }
  const double open = std::min<double>(seat_.layout.segments - seat_.segment(), step.rounds);
  return most + (open - 1) * sum / static_cast<double>(step.batches.size());
}

double SegmentCost::Scratch(const StepLoad& step) const {
  double tape = 0;
  double flow = 0;
  double targets = 0;
  double caches = 0;
  std::vector<double> sizes = {0, 0};  // Of the stages' weights.
  for (const auto& [stage, count] : stages_) {
    sizes.push_back(WeightsOf(stage).all());
    for (const TokenLoad& load : step.batches) {
      tape = std::max(tape, TapeOf(stage, load));
      flow = std::max(flow, kFloat * (load.source + load.decoder) * width_);
      targets = std::max(targets, load.target);
    }
    if (trains_ || stage.in_encoder || step.whole.PairsIn(stage) == 0) continue;
    const double rows =
        stage.kind == StageShape::Kind::kCrossAttention
            ? step.whole.source
            : step.whole.decoder * static_cast<double>(job_.spec.generation().beams());
    caches += count * 2 * kFloat * rows * static_cast<double>(lane_.key_heads * lane_.head_width);
  }
  std::ranges::sort(sizes, std::greater());
  double bytes = tape * (job_.spec.train().activation_checkpointing() ? 2 : 1) + 2 * flow + caches;

  // A stage, its gradient and their sum in flight; the next stage, and the last one's sum.
  if (seat_.shard() == Sharding::kAll) bytes += element_ * 3 * (sizes[0] + sizes[1]);
  if (seat_.shard() == Sharding::kOptimizer) bytes += element_ * 2 * (sizes[0] + sizes[1]);

  double operand = sizes[0] / 2;
  if (has_head_) {
    targets *= seat_.InLockstep() ? teams_ : 1;
    const double most = std::clamp(std::floor(0x1p27 / vocabulary_rows_), 1.0, 1024.0);
    const double chunk = hardware_.gpu ? most : targets / std::max(std::ceil(targets / most), 1.0);
    bytes += kFloat * (chunk * vocabulary_rows_ + 3 * targets * width_);
    operand = std::max(operand, vocabulary_rows_ * (width_ + chunk) / 2);
  }
  // A product in 16 bits rounds its operands into copies, which a CPU then widens again.
  if (job_.spec.train().precision() != "fp32") bytes += operand * (hardware_.gpu ? 4 : 12);
  return bytes;
}

// The hidden states, and from the encoder's end on, its output.
double SegmentCost::FlowInto(int64_t stage, const TokenLoad& load) const {
  if (stage == 0 || stage == std::ssize(lane_.stages)) return 0;
  const StageShape next = lane_.stages[stage];
  const bool decoding = !next.in_encoder && next.kind != StageShape::Kind::kInput;
  return kFloat * width_ * (load.source + (decoding ? load.decoder : 0));
}

SegmentCost::Traffic SegmentCost::Sent(const StepLoad& step) const {
  const v1::JobSpec::Train& train = job_.spec.train();
  const TokenLoad& whole = step.whole;
  const double row = kFloat * width_ / teams_;  // Times a step's tokens, it gives a team's bytes.
  const double lanes = seat_.layout.lanes;
  const double parts = seat_.vocabulary_parts();
  const double ways = trains_ ? 2 : 1;
  const double forwards = trains_ && train.activation_checkpointing() ? 2 : 1;
  Traffic sent;
  double layers = 0;
  for (const auto& [stage, count] : stages_) {
    const double bytes = count * row * whole.TokensIn(stage);
    if (IsLayer(stage)) {
      layers += count;
      sent.blocking += (forwards + ways - 1) * SumShare(lanes) * bytes;
    } else if (stage.kind == StageShape::Kind::kInput) {
      sent.blocking +=
          (forwards + (trains_vocabulary_ ? 1 : 0)) * bytes / lanes * (parts - 1) / parts +
          forwards * bytes * (lanes - 1) / lanes;
    } else if (stage.in_encoder && trains_) {
      sent.blocking += SumShare(lanes) * bytes;
    }
  }
  if (has_head_) sent.blocking += row * whole.target / lanes * (ways * (parts - 1) + lanes - 1);
  sent.blocking += (FlowInto(end_, whole) + (ways - 1) * FlowInto(first_, whole)) / teams_;
  sent.messages = step.rounds * ((lanes > 1 ? 2 * layers : 0) + (parts > 1 ? 16 : 0) +
                                 (seat_.shard() == Sharding::kAll ? 10 * layers : 0));

  const double gradient = train.send_gradients() == "bf16" ? 2 : 4;
  const double others = (teams_ - 1) / teams_;
  if (seat_.shard() == Sharding::kAll) {
    // Generation goes through the layers once for each token.
    const double passes = trains_ ? 2 : static_cast<double>(job_.spec.data().max_target_tokens());
    sent.background =
        step.rounds * others * (passes * element_ * layers_.all() + gradient * layers_.trained);
  } else {
    sent.background = others * layers_.trained *
                      (gradient + (seat_.shard() == Sharding::kOptimizer ? element_ : gradient));
  }
  if (!trains_vocabulary_) return sent;
  const double used = static_cast<double>(job_.workload.step_rows) / parts * width_;
  const double embedding = lane_.tied_head ? embedding_ : std::min(embedding_, used);
  if (!seat_.InLockstep()) sent.background += SumShare(teams_) * gradient * (embedding + head_);
  if (seat_.layout.segments > 1 && (lane_.tied_head || !lane_.decoder_only))
    sent.blocking += kFloat * embedding;
  return sent;
}

double SegmentCost::PassSeconds(const StepLoad& step) const {
  const auto passes = [&](bool trained) { return trains_ ? (trained ? 3 : 2) : 1; };
  double products = 0;
  for (const auto& [stage, count] : stages_)
    products += count * step.busiest.ProductsIn(stage, lane_);
  products *= passes(layers_.fixed == 0) + (job_.spec.train().activation_checkpointing() ? 1 : 0);
  if (has_head_)
    products +=
        passes(trains_vocabulary_) * step.busiest.ProductsInHead(lane_) / seat_.layout.lanes;
  return 2 * products / hardware_.speed;
}

double SegmentCost::UpdateSeconds() const {
  const double bytes = 2 * element_ * Updated();  // Read, and written.
  return bytes * (2 + moments_) / (hardware_.gpu ? kGpuMemoryRate : kHostMemoryRate) +
         (seat_.layout.host_optimizer ? bytes * moments_ / kBusRate : 0);
}

}  // namespace muster
