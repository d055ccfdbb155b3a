#include "common/plan/stage_cost.h"

#include <algorithm>
#include <cmath>

namespace muster {
namespace {

constexpr double kFloat = 4;
constexpr double kHalf = 2;
// By GradientFormat. A block of 256 in int8 also has a scale.
constexpr std::array kGradientBytes = {kFloat, kHalf, 1 + kFloat / 256};
constexpr double kNf4 = 0.5 + kFloat / 64;  // With its block's scale.
constexpr double kPageBytes = 4096;
constexpr double kGpuMemoryRate = 400e9;  // Bytes a second.
constexpr double kHostMemoryRate = 10e9;

// LogitMaker in the trainer holds this many logits at once, for no more than this many tokens.
constexpr double kChunkLogits = 1 << 27;
constexpr double kChunkTokens = 1024;

// These count the collectives of one micro-batch, since each pays the network's latency.
// Tensor ranks sum a sublayer's output on the way forwards, and its input's gradient on the way
// back.
constexpr double kTensorMessages = 2;
// A sharded head takes 6 and each sharded embedding 7, and a model has one embedding or two.
constexpr double kVocabularyMessages = 16;
// A sublayer is gathered for both passes, and its gradient is scattered.
constexpr double kShardedSublayerMessages = 3;

// A backward pass repeats each product for the input's gradient, and again for the weight's.
double ProductsForEach(bool backward, bool weight_trains) {
  return 1 + (backward ? 1 : 0) + (backward && weight_trains ? 1 : 0);
}

double MemoryRate(const Hardware& hardware) {
  return hardware.gpu ? kGpuMemoryRate : kHostMemoryRate;
}

// Of what it sums, the share that each rank of an all-reduce sends.
double SumShare(double ranks) { return 2 * (ranks - 1) / ranks; }

// On a GPU, each part of attention's backward pass has its own gradient of the queries.
double AttentionPartsIn(const SublayerShape& sublayer, const TokenLoad& load) {
  constexpr double kKeysForEach = 128;  // These two are those of the kernels' AttentionParts.
  constexpr double kMost = 8;
  const double queries = load.TokensIn(sublayer);
  const double parts =
      std::min(std::ceil(load.PairsIn(sublayer) / std::max(queries, 1.0) / kKeysForEach), kMost);
  return kFloat * parts * queries * static_cast<double>(sublayer.heads * sublayer.head_width);
}

bool IsLayer(const SublayerShape& sublayer) {
  return sublayer.kind != SublayerShape::Kind::kInput &&
         sublayer.kind != SublayerShape::Kind::kOutput;
}

}  // namespace

StageCost::StageCost(const PlannedJob& job, const Hardware& hardware,
                     const MeshCoordinate& coordinate, std::span<const SublayerShape> shapes,
                     const std::vector<int64_t>& cuts)
    : job_(job),
      hardware_(hardware),
      coordinate_(coordinate),
      shapes_(shapes),
      first_(cuts[coordinate.stage()]),
      end_(cuts[coordinate.stage() + 1]),
      replicas_(coordinate.replicas()),
      width_(static_cast<double>(job.model.width)),
      trains_(job.settings.Trains()),
      has_head_(end_ == cuts.back()),
      vocabulary_rows_(std::ceil(static_cast<double>(job.model.vocabulary.size) /
                                 coordinate.vocabulary_parts())) {
  const TrainSettings& train = job.settings.train;
  if (train.StoresBf16()) element_ = kHalf;
  // AdamW has two moments, and compensated rounding keeps each weight's remainder beside them.
  if (trains_ && train.optimizer == OptimizerKind::kAdamW)
    moments_ = element_ == kHalf && train.rounding == UpdateRounding::kCompensated ? 3 : 2;
  const std::optional<LoraSettings>& lora = job.settings.model.lora;
  trains_vocabulary_ = trains_ && (!lora || lora->trains_vocabulary);
  for (int64_t sublayer = first_; sublayer < end_; ++sublayer) ++sublayers_[shapes_[sublayer]];
  for (const auto& [sublayer, count] : sublayers_) {
    const Weights weights = WeightsOf(sublayer);
    layers_.trained += count * weights.trained;
    layers_.fixed += count * weights.fixed;
    layers_.nf4 += count * weights.nf4;
    if (sublayer.kind == SublayerShape::Kind::kInput) embedding_ = vocabulary_rows_ * width_;
  }
  if (has_head_) (job_.model.vocabulary.tied ? embedding_ : head_) = vocabulary_rows_ * width_;
}

StageCost::Weights StageCost::WeightsOf(const SublayerShape& sublayer) const {
  const std::optional<LoraSettings>& lora = job_.settings.model.lora;
  Weights weights;
  (trains_ && !lora ? weights.trained : weights.fixed) =
      static_cast<double>(sublayer.other_weights);
  for (const MatrixShape& matrix : sublayer.matrices) {
    (trains_ && !lora ? weights.trained : weights.fixed) += matrix.size();
    if (lora && lora->nf4_base) weights.nf4 += matrix.size();
    if (lora && (lora->modules.empty() || std::ranges::count(lora->modules, matrix.module) > 0))
      weights.trained += static_cast<double>(lora->rank * (matrix.outputs + matrix.inputs));
  }
  return weights;
}

double StageCost::Updated() const {
  return layers_.trained * ShareFrom(Sharding::kOptimizer) +
         (trains_vocabulary_ ? embedding_ + head_ : 0);
}

double StageCost::State(bool only_certain) const {
  const double moments = coordinate_.layout.host_optimizer && hardware_.gpu ? 0 : moments_;
  double elements = (layers_.all() + layers_.trained) * ShareFrom(Sharding::kAll) + embedding_ +
                    head_ + (trains_vocabulary_ ? embedding_ + head_ : 0) + moments * Updated();
  if (trains_vocabulary_ && !hardware_.gpu && !job_.model.vocabulary.tied) {
    // A CPU maps only the pages of the rows that are used, which wastes about half a page for each.
    const double rows =
        static_cast<double>(job_.workload.job_rows) / coordinate_.vocabulary_parts();
    const double mapped = only_certain ? 0 : rows * (width_ + kPageBytes / 2 / element_);
    elements -= (1 + moments) * std::max(embedding_ - mapped, 0.0);
  }
  return elements * element_ - layers_.nf4 * ShareFrom(Sharding::kAll) * (element_ - kNf4);
}

double StageCost::Share() const {
  const double vocabulary = trains_vocabulary_ ? embedding_ + head_ : 0;
  const double saved =
      layers_.trained / replicas_ + vocabulary / (coordinate_.InLockstep() ? 1 : replicas_);
  return element_ * saved * (1 + moments_ + (KeepsBest() ? 1 : 0));
}

double StageCost::HostMemory() const {
  const double vocabulary = trains_vocabulary_ ? embedding_ + head_ : 0;
  const double best = KeepsBest() ? layers_.trained * ShareFrom(Sharding::kAll) + vocabulary : 0;
  const double moments =
      coordinate_.layout.host_optimizer && hardware_.gpu ? moments_ * Updated() : 0;
  return element_ * (best + moments) + Share();
}

double StageCost::ChunkTokens() const {
  return std::clamp(std::floor(kChunkLogits / vocabulary_rows_), 1.0, kChunkTokens);
}

// The input and its norm, each product's wide side, and two numbers for each softmax.
double StageCost::SavedBy(const SublayerShape& sublayer, const TokenLoad& load) const {
  if (sublayer.kind == SublayerShape::Kind::kInput) return 0;
  const double tokens = load.TokensIn(sublayer);
  double floats =
      tokens * (2 * width_ + static_cast<double>(2 * sublayer.heads + sublayer.other_norms));
  const std::vector<MatrixShape>& matrices = sublayer.matrices;
  for (const MatrixShape& matrix : matrices) {
    floats += static_cast<double>(&matrix == &matrices.back() ? matrix.inputs : matrix.outputs) *
              (matrix.reads_memory ? load.source : tokens);
  }
  return kFloat * floats;
}

double StageCost::Kept(const StepLoad& step) const {
  if (!trains_) return 0;
  const bool recompute = job_.settings.train.activation_checkpointing;
  double most = 0;
  double sum = 0;
  for (const TokenLoad& load : step.batches) {
    double kept = 0;
    for (const auto& [sublayer, count] : sublayers_)
      kept +=
          count * (recompute ? kFloat * load.TokensIn(sublayer) * width_ : SavedBy(sublayer, load));
    most = std::max(most, kept);
    sum += kept;
  }
  const double open =
      std::min<double>(coordinate_.layout.pipeline - coordinate_.stage(), step.rounds);
  return most + (open - 1) * sum / static_cast<double>(step.batches.size());
}

double StageCost::Scratch(const StepLoad& step) const {
  double saved = 0;
  double flow = 0;
  double targets = 0;
  double caches = 0;
  double parts = 0;
  double widened = 0;                  // A matrix in four bits is, for each of its products.
  std::vector<double> sizes = {0, 0};  // Of the sublayers' weights.
  for (const auto& [sublayer, count] : sublayers_) {
    sizes.push_back(WeightsOf(sublayer).all());
    for (const MatrixShape& matrix : sublayer.matrices)
      widened = std::max(widened, layers_.nf4 > 0 ? kFloat * matrix.size() : 0);
    for (const TokenLoad& load : step.batches) {
      saved = std::max(saved, SavedBy(sublayer, load));
      if (trains_ && hardware_.gpu) parts = std::max(parts, AttentionPartsIn(sublayer, load));
      flow = std::max(flow, kFloat * (load.source + load.decoder) * width_);
      targets = std::max(targets, load.target);
    }
    if (trains_ || sublayer.in_encoder || step.whole.PairsIn(sublayer) == 0) continue;
    const double rows =
        sublayer.kind == SublayerShape::Kind::kCrossAttention
            ? step.whole.source
            : step.whole.decoder * static_cast<double>(job_.settings.generation.beams);
    // A cache has a key and a value for each row.
    caches +=
        count * 2 * kFloat * rows * static_cast<double>(sublayer.key_heads * sublayer.head_width);
  }
  std::ranges::sort(sizes, std::greater());
  // Recomputing holds one sublayer's activations beside their gradients. Each sublayer reads the
  // hidden states or their gradient, and writes another such.
  double bytes = saved * (job_.settings.train.activation_checkpointing ? 2 : 1) + 2 * flow +
                 caches + parts + widened;

  // Two neighbouring sublayers are in flight, each with a gradient and the parts of its sum, and
  // with its gathered weights if those are sharded too.
  if (coordinate_.shard() == Sharding::kAll) bytes += element_ * 3 * (sizes[0] + sizes[1]);
  if (coordinate_.shard() == Sharding::kOptimizer) bytes += element_ * 2 * (sizes[0] + sizes[1]);

  double operands = sizes[0];  // In elements, of the largest product.
  if (has_head_) {
    targets *= coordinate_.InLockstep() ? replicas_ : 1;
    const double chunk = hardware_.gpu ? ChunkTokens() : std::min(targets, ChunkTokens());
    // Beside the logits are the hidden states, their gradient and the pooled copy of either.
    bytes += kFloat * (chunk * vocabulary_rows_ + 3 * targets * width_);
    operands = std::max(operands, vocabulary_rows_ * (width_ + chunk));
  }
  const double multiplied = (layers_.all() - layers_.nf4) * ShareFrom(Sharding::kAll) + head_ +
                            (job_.model.vocabulary.tied ? embedding_ : 0);
  if (!hardware_.gpu && job_.settings.generation.int8) bytes += multiplied + layers_.nf4;
  // A product in 16 bits rounds its operands into copies. A CPU needs none for bfloat16, and widens
  // those of fp16 again.
  if (!job_.settings.train.Multiplies16Bits()) return bytes;
  if (!hardware_.gpu) {
    const bool copies = job_.settings.train.precision == TrainingPrecision::kFp16Mixed;
    return bytes + (copies ? operands * (kHalf + kFloat) : 0);
  }
  const bool keeps_copy = element_ == kFloat && hardware_.HasRoomToRound(multiplied);
  return bytes + kHalf * std::max(operands, keeps_copy ? multiplied : 0);
}

// The hidden states, and from the encoder's end on, its output.
double StageCost::FlowInto(int64_t sublayer, const TokenLoad& load) const {
  if (sublayer == 0 || sublayer == std::ssize(shapes_)) return 0;
  const SublayerShape& next = shapes_[sublayer];
  const bool decoding = !next.in_encoder && next.kind != SublayerShape::Kind::kInput;
  return kFloat * width_ * (load.source + (decoding ? load.decoder : 0));
}

StageCost::Traffic StageCost::Sent(const StepLoad& step) const {
  const TrainSettings& train = job_.settings.train;
  const TokenLoad& whole = step.whole;
  // Multiplied by a step's tokens, this gives a replica's bytes.
  const double row = kFloat * width_ / replicas_;
  const double tensor_ranks = coordinate_.layout.tensor;
  const double parts = coordinate_.vocabulary_parts();
  const double ways = trains_ ? 2 : 1;  // Forwards, and perhaps back.
  const double forwards = trains_ && train.activation_checkpointing ? 2 : 1;
  Traffic sent;
  double layers = 0;
  for (const auto& [sublayer, count] : sublayers_) {
    const double bytes = count * row * whole.TokensIn(sublayer);
    if (IsLayer(sublayer)) {
      layers += count;
      sent.blocking += (forwards + ways - 1) * SumShare(tensor_ranks) * bytes;
    } else if (sublayer.kind == SublayerShape::Kind::kInput) {
      sent.blocking +=
          (forwards + (trains_vocabulary_ ? 1 : 0)) * bytes / tensor_ranks * (parts - 1) / parts +
          forwards * bytes * (tensor_ranks - 1) / tensor_ranks;
    } else if (sublayer.in_encoder && trains_) {
      sent.blocking += SumShare(tensor_ranks) * bytes;
    }
  }
  if (has_head_)
    sent.blocking += row * whole.target / tensor_ranks * (ways * (parts - 1) + tensor_ranks - 1);
  sent.blocking += (FlowInto(end_, whole) + (ways - 1) * FlowInto(first_, whole)) / replicas_;
  sent.messages =
      step.rounds *
      ((tensor_ranks > 1 ? kTensorMessages * layers : 0) + (parts > 1 ? kVocabularyMessages : 0) +
       (coordinate_.shard() == Sharding::kAll ? kShardedSublayerMessages * layers : 0));

  const double gradient = kGradientBytes.at(static_cast<size_t>(train.send_gradients));
  const double others = (replicas_ - 1) / replicas_;
  if (coordinate_.shard() == Sharding::kAll) {
    // Training gathers the layers for both passes, and generation once for each token.
    const double passes =
        trains_ ? 2 : static_cast<double>(job_.settings.data.reading.max_target_tokens);
    sent.background =
        step.rounds * others * (passes * element_ * layers_.all() + gradient * layers_.trained);
  } else {
    sent.background =
        others * layers_.trained *
        (gradient + (coordinate_.shard() == Sharding::kOptimizer ? element_ : gradient));
  }
  if (!trains_vocabulary_) return sent;
  const double used = static_cast<double>(job_.workload.step_rows) / parts * width_;
  const double embedding = job_.model.vocabulary.tied ? embedding_ : std::min(embedding_, used);
  if (!coordinate_.InLockstep())
    sent.background += SumShare(replicas_) * gradient * (embedding + head_);
  if (coordinate_.layout.pipeline > 1 && (job_.model.vocabulary.tied || job_.model.encoder))
    sent.blocking += kFloat * embedding;
  return sent;
}

double StageCost::ProductsInLayers(const StepLoad& step) const {
  double products = 0;
  for (const auto& [sublayer, count] : sublayers_)
    products += count * step.busiest.ProductsIn(sublayer);
  return products * (ProductsForEach(trains_, layers_.fixed == 0) +
                     (job_.settings.train.activation_checkpointing ? 1 : 0));
}

double StageCost::PassSeconds(const StepLoad& step) const {
  const double in_head =
      ProductsForEach(trains_, trains_vocabulary_) * HeadTokens(step) * vocabulary_rows_ * width_;
  // Each term of a product is a multiplication and an addition.
  const double products =
      2 * (ProductsInLayers(step) + (has_head_ ? in_head : 0)) / hardware_.speed;
  // However small a micro-batch is, it reads each matrix twice, and reads and writes its gradient.
  const double matrices = layers_.all() + (has_head_ ? vocabulary_rows_ * width_ : 0);
  return products +
         std::max(step.rounds - 1, 0.0) * 4 * element_ * matrices / MemoryRate(hardware_);
}

// Unless all is sharded, gradients leave only during the last backward pass, which has two of the
// three products that each matrix takes. The head keeps one product of its last chunk until then.
double StageCost::OverlapSeconds(const StepLoad& step) const {
  if (coordinate_.shard() == Sharding::kAll) return PassSeconds(step);
  const double in_head =
      std::min(HeadTokens(step) / step.rounds, ChunkTokens()) * vocabulary_rows_ * width_;
  return 2 * (ProductsInLayers(step) * 2 / 3 / step.rounds + (has_head_ ? in_head : 0)) /
         hardware_.speed;
}

double StageCost::UpdateSeconds() const {
  // Each weight, its gradient and its moments are read once and written once.
  const double bytes = 2 * element_ * Updated();
  return bytes * (2 + moments_) / MemoryRate(hardware_) +
         (coordinate_.layout.host_optimizer ? bytes * moments_ / kBusRate : 0);
}

}  // namespace muster
