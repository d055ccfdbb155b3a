// The kernels of one kind of processor, over plain pointers into its memory. Each CPU instruction
// set and CUDA implement this, and the functions on tensors beside this file call it. Every kernel
// gives the same bits each time, and with any number of threads. In fp32, so do AVX2 and AVX-512.
//
// Letters in the trainer's tensor names: t tokens, d model width, h heads, e heads × head width,
// f feed-forward width, v vocabulary, s sequences, o offsets from a query to a key, r rows that are
// being generated, n keys of such a row.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "common/base/hash.h"
#include "common/models/activation.h"

namespace muster {

// GELU's tanh approximation is x × sigmoid(kGeluLinear x + kGeluCubic x³).
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;
inline constexpr float kRootHalf = 0.70710678119F;
inline constexpr float kNormalPeak = 0.3989422804F;  // The normal density at 0.

// An array that a GPU may hold in 16 bits. The CPU's kernels take only fp32, but for weights and
// their gradients, which may be bfloat16.
struct Numbers {
  enum class Type : uint8_t { kFp32, kBf16, kFp16 };

  void* data = nullptr;
  Type type = Type::kFp32;

  constexpr explicit operator bool() const { return data != nullptr; }
  template <typename T>
  constexpr T* As() const {
    return static_cast<T*>(data);
  }
};

// Which elements of one example dropout keeps.
struct Mask {
  uint64_t key = 0;
  uint32_t first_index = 0;  // Within the example, of the row at hand.
  uint32_t threshold = 0;

  constexpr Mask After(int64_t elements) const {
    return {key, first_index + static_cast<uint32_t>(elements), threshold};
  }
  constexpr bool Keeps(int64_t column) const {
    return HashIndex(key, first_index + static_cast<uint32_t>(column)) >= threshold;
  }
};

struct DropoutArgs {
  const int64_t* keys_s = nullptr;
  const int64_t* offsets = nullptr;  // Sequence i has rows offsets[i] to offsets[i + 1].
  const int64_t* sequence_t = nullptr;
  uint64_t sublayer = 0;
  uint64_t site = 0;
  uint32_t threshold = 0;  // With 0 everything is kept, and the pointers may be null.
  float scale = 1;
  int64_t first = 0;  // The first head or column, if the tensor is a part of a wider one,
  int64_t whole = 0;  // and then the columns of that.

  constexpr Mask At(int64_t sequence, int64_t index) const {
    if (threshold == 0) return {};
    return {HashWords({static_cast<uint64_t>(keys_s[sequence]), sublayer, site}),
            static_cast<uint32_t>(index), threshold};
  }
  constexpr Mask OfRow(int64_t row, int64_t width) const {
    if (threshold == 0) return {};
    return At(sequence_t[row],
              (row - offsets[sequence_t[row]]) * (whole > 0 ? whole : width) + first);
  }
};

// out = residual + dropout(x). `residual` may be null, and `out` may be `x`.
struct DropArgs {
  int64_t rows, width;
  Numbers x, residual, out;
  DropoutArgs dropout;
};

struct NormArgs {
  int64_t rows, width;
  const float* x_td;
  const float* weight_d;
  float* scale_t;  // These two are written forwards, and read backwards.
  float* mean_t;   // Null for an RMSNorm, as is the bias.
  const float* bias_d;

  constexpr float MeanOf(int64_t row) const { return mean_t == nullptr ? 0 : mean_t[row]; }
};

// The backward pass sums the weight's gradient over this many rows at a time.
inline constexpr int64_t kNormRows = 16;

struct NormGradients {
  const float* out_td;
  float* x_td;            // Added to.
  float* weight_partial;  // A row for every kNormRows.
};

// out = dropout(activation(x) × gate). `gate` may be null.
struct GateArgs {
  int64_t rows, width;
  Activation activation;
  Numbers x_tf, gate_tf;
  int64_t stride;  // Of those two.
  DropoutArgs dropout;
};

// Element i of each head turns with element i + half, in place.
struct RotationArgs {
  int64_t rows, width, stride, half;
  Numbers x_te;
  const float* cosines;  // These two have `half` for each row.
  const float* sines;
  float cosine_scale, sine_scale;

  constexpr void Turn(float cosine, float sine, float& first, float& second) const {
    const float turned = first * (cosine * cosine_scale) - second * (sine * sine_scale);
    second = second * (cosine * cosine_scale) + first * (sine * sine_scale);
    first = turned;
  }
};

// The queries or keys of a sequence from `begin` up to `end`.
struct TokenRun {
  int64_t begin = 0, end = 0;

  constexpr int64_t size() const { return end - begin; }
};

// The queries, keys or values, whose rows may be parts of longer ones.
struct HeadRows {
  const float* data;
  int64_t stride;
};

// One head of one sequence, as AttentionArgs::Pair locates it.
struct AttentionPair {
  int64_t index, sequence, head, key_head;
  int64_t queries, keys;
  int64_t first_query, first_key;  // Among the tokens of all sequences.
};

// A query's weights are e^(score - most) / sum. One logarithm of both would round away too much,
// since T5's scores reach the hundreds.
struct Softmax {
  float most = -FLT_MAX;  // It is finite, so that a tile with no visible key changes nothing.
  float sum = 0;
};

struct AttentionArgs {
  int64_t sequences, heads, head_width;
  int64_t key_heads;  // Each serves a run of heads / key_heads.
  int64_t queries;    // Of all sequences.
  int64_t most_queries, most_keys;
  const int64_t* query_offsets;
  const int64_t* key_offsets;
  HeadRows query_te, key_te, value_te;
  const float* bias_ho;  // May be null. Offset 0 is in column most_keys - 1.
  float score_cap;       // Above 0, a score becomes cap × tanh(score / cap). Only with no bias.
  bool causal;
  bool may_round;  // Products may round their operands to bfloat16, where that is sooner.
  int64_t window;  // The most keys that a causal query sees. It is at most most_keys.
  DropoutArgs dropout;
  float* out_te;  // These two are written forwards, and read backwards.
  Softmax* softmax_th;

  constexpr int64_t pairs() const { return sequences * heads; }
  constexpr int64_t width() const { return heads * head_width; }
  constexpr AttentionPair Pair(int64_t index) const {
    const int64_t i = index / heads;
    const int64_t head = index % heads;
    return {index,
            i,
            head,
            head / (heads / key_heads),
            query_offsets[i + 1] - query_offsets[i],
            key_offsets[i + 1] - key_offsets[i],
            query_offsets[i],
            key_offsets[i]};
  }

  // The keys that any of these queries sees, and the reverse.
  constexpr TokenRun KeysOf(const AttentionPair& pair, TokenRun some) const {
    if (!causal) return {0, pair.keys};
    return {some.begin < window ? 0 : some.begin + 1 - window, some.end};
  }
  constexpr TokenRun QueriesOf(const AttentionPair& pair, TokenRun some) const {
    if (!causal) return {0, pair.queries};
    return {some.begin, some.end + window > pair.queries ? pair.queries : some.end + window - 1};
  }

  // Where a pair has a query in a tensor _th, and a query or a key in a tensor _te.
  constexpr int64_t NumberOf(const AttentionPair& pair, int64_t query) const {
    return (pair.first_query + query) * heads + pair.head;
  }
  constexpr int64_t QueryAt(const AttentionPair& pair, int64_t query) const {
    return NumberOf(pair, query) * head_width;
  }
  constexpr HeadRows QueriesFrom(const AttentionPair& pair, int64_t query) const {
    return {query_te.data + (pair.first_query + query) * query_te.stride + pair.head * head_width,
            query_te.stride};
  }
  constexpr HeadRows KeysFrom(HeadRows of, const AttentionPair& pair, int64_t key) const {
    return {of.data + (pair.first_key + key) * of.stride + pair.key_head * head_width, of.stride};
  }
  constexpr int64_t KeyGradientAt(const AttentionPair& pair, int64_t key) const {
    return ((pair.first_key + key) * heads + pair.head) * head_width;
  }
  constexpr Softmax& SoftmaxOf(const AttentionPair& pair, int64_t query) const {
    return softmax_th[NumberOf(pair, query)];
  }
  // Where, in a row of a bias, a query's run of keys starts.
  constexpr int64_t BiasOf(int64_t row, int64_t query) const {
    return row * (2 * most_keys - 1) + most_keys - 1 - query;
  }
  // It runs over all of the pair's queries and keys, seen or not.
  constexpr Mask MaskOf(const AttentionPair& pair) const {
    return dropout.At(pair.sequence, (dropout.first + pair.head) * pair.queries * pair.keys);
  }
};

// No two threads add to one element, since their order would vary. So each head of queries has its
// own gradients of the keys and values, and each of the p parts that a pair's keys are shared out
// to has its own of the queries and the bias. The caller sums them.
struct AttentionGradients {
  int64_t parts;
  const float* out_te;
  float* query_pte;
  float* key_te;
  float* value_te;
  float* bias_psho;  // Added to, unless it is null.
  float* mean_th;    // Room to work in.
};

// Each row attends to the rows of `key_te` and `value_te` that it lists.
struct LookupArgs {
  int64_t rows, heads, head_width, most_keys;
  int64_t key_heads;       // Each serves a run of heads / key_heads.
  const int64_t* keys_rn;  // A short list is filled up with -1.
  const float* query_re;
  const float* key_te;
  const float* value_te;
  const float* bias_hn;  // May be null.
  float* scores_rhn;     // Room to work in.
  float* out_re;
  float score_cap;  // As in AttentionArgs.

  // Where a head finds its part of a row of the keys or values.
  constexpr int64_t KeyAt(int64_t key, int64_t head) const {
    return (key * key_heads + head / (heads / key_heads)) * head_width;
  }
};

struct LossArgs {
  int64_t rows, width, stride;
  Numbers logits_tv;  // Unless the scale is 0, they become the gradient of scale × loss.
  const int64_t* labels_t;
  float* loss_t;
  float gradient_scale;
  float smoothing = 0;  // Of the labels. It changes the gradient, and not the loss.
};

inline constexpr int64_t kMaskBits = 32;
inline constexpr int64_t kSiftPiece = 2048;

constexpr int64_t MaskWords(int64_t bits) { return (bits + kMaskBits - 1) / kMaskBits; }

// An entry is dropped if, with the shift added, it is from `least` to `most`. Here w is a word of
// bits for kMaskBits columns, b one for a band of so many rows, and p a piece of the columns.
struct SiftArgs {
  int64_t rows, width, stride;
  Numbers gradient_tv;
  float shift, least, most;
  uint32_t* kept_tw = nullptr;
  uint32_t* kept_bv = nullptr;
  int32_t* count_tp = nullptr;  // Of those kept.
  float* dropped_tp = nullptr;  // These two are sums, in which a negative entry counts as 0.
  float* dropped_bv = nullptr;

  constexpr int64_t pieces() const { return (width + kSiftPiece - 1) / kSiftPiece; }
};

// out += (sparse + shift, where its bit is set) × dense. Each slice of the columns has its own out.
// With factors, row r of the first slice also gets factors[r] × rest[0] + rest[1].
struct KeptProduct {
  int64_t rows, columns, width, slices;
  Numbers sparse;
  int64_t row_stride, column_stride;
  const uint32_t* kept;
  int64_t kept_row_stride, kept_word_stride;
  Numbers dense_cd, out_srd;
  float shift = 0;
  const float* factors_r = nullptr;
  const float* rest_2d = nullptr;

  constexpr int64_t FirstWord(int64_t slice) const { return MaskWords(columns) * slice / slices; }
  constexpr uint32_t Word(int64_t row, int64_t word) const {
    const int64_t left = columns - word * kMaskBits;
    return kept[row * kept_row_stride + word * kept_word_stride] &
           (left < kMaskBits ? (1U << left) - 1 : ~0U);
  }
  constexpr int64_t PlaceOf(int64_t row, int64_t column) const {
    return row * row_stride + column * column_stride;
  }
};

inline constexpr int64_t kNf4Block = 64;

// Each row has whole blocks. A byte has two codes, the first in its low bits.
struct Nf4Args {
  int64_t rows = 0, width = 0;
  const uint8_t* codes = nullptr;
  const float* scales = nullptr;
  Numbers out{};

  constexpr int64_t blocks() const { return (width + kNf4Block - 1) / kNf4Block; }
  // They are quantiles of the normal distribution.
  static constexpr float Level(int code) {
    constexpr float kLevels[] = {-1.0F,        -0.69619280F, -0.52507305F,  -0.39491749F,
                                 -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                 0.079580300F, 0.16093020F,  0.24611230F,   0.33791524F,
                                 0.44070983F,  0.56261700F,  0.72295684F,   1.0F};
    return kLevels[code];
  }
};

// table[ids[t]] += rows[t], in the order of t.
struct AddRowsArgs {
  int64_t rows, width;
  const int64_t* ids_t;
  const float* rows_td;
  float* table_vd;
};

struct AdamWFactors {
  float clip, decay, gain1, beta2, gain2, rate, unbias2, epsilon;
};

struct AdamWArgs {
  int64_t rows, width;
  const bool* live;  // May be null. In a row that isn't live, all but the weights are zero.
  float* weight;
  float* gradient;
  float* mean;
  float* mean_square;
  AdamWFactors factors;
};

// How a new weight becomes a bfloat16. All but the first round the moments stochastically, since to
// the nearest, 0.999 × v is v.
enum class Rounding : uint8_t {
  kNearest,
  kStochastic,
  kCompensated  // To the nearest, with what that drops carried to the next step.
};

// As AdamWArgs, over the bits of bfloat16.
struct Bf16AdamWArgs {
  int64_t rows, width;
  const bool* live;
  uint16_t* weight;
  uint16_t* gradient;
  uint16_t* mean;
  uint16_t* mean_square;
  uint16_t* carry;  // Null unless compensated.
  AdamWFactors factors;
  Rounding rounding;
  uint64_t key;
  int32_t*
      counts;  // For each row: its updates that weren't zero, and those of them that were lost.
};

// Adafactor's sums of squares are in fp64: of a row in this many interleaved parts, and of a column
// over this many rows at a time.
inline constexpr int64_t kSquareLanes = 16;
inline constexpr int64_t kSquareRows = 256;

// Sums of (gradient × its column's factor)².
struct SquaresArgs {
  int64_t rows, width;
  const float* gradient;
  const float* column_factors;
  const double* row_factors;  // May be null. A row whose factor is 0 is left out.
  double* of_rows;            // These two start at zero.
  double* of_columns;         // May be null. It has a row for every kSquareRows.
};

// weight = weight × decay - gradient × its column's factor × its row's × rate.
struct AdafactorArgs {
  int64_t rows, width;
  float* weight;
  float* gradient;
  const float* column_factors;
  const double* row_factors;
  double rate, decay;
};

inline constexpr int kInt8Block = 256;

// A value is its integer times the scale. If any was infinite or not a number, all come back so.
struct Int8Block {
  float scale;
  int8_t values[kInt8Block];

  static constexpr float Magnitude(float x) { return x >= 0 ? x : x < 0 ? -x : INFINITY; }
  // The floor keeps it from being denormal, which some processors take for zero.
  static constexpr float ScaleFor(float most) { return (most > 1e-30F ? most : 1e-30F) / 127; }
  // Rounds up as often as the fraction says.
  static constexpr int8_t Round(float x, float scale, uint32_t noise) {
    const float steps = x / scale;
    const float bounded = steps > -127 ? (steps < 127 ? steps : 127) : -127;
    const auto fixed_point = static_cast<int32_t>(bounded * 0x1p16F);
    return static_cast<int8_t>((fixed_point + static_cast<int32_t>(noise >> 16)) >> 16);
  }
  constexpr float At(int i) const { return static_cast<float>(values[i]) * scale; }
};

struct Int8Args {
  int64_t blocks, size;
  float* x;  // Blocks beyond its `size` stand for zeros.
  Int8Block* int8;

  constexpr int64_t CountIn(int64_t block) const {
    const int64_t left = size - block * kInt8Block;
    return left < 0 ? 0 : left < kInt8Block ? left : kInt8Block;
  }
};

// out[o, i] = the sum over p of x[o, p, i], in the order of p.
struct PartsArgs {
  int64_t outer, parts, inner;
  const float* x;
  float* out;
};

inline constexpr int64_t kPeakSlots = 128;

// A sum of integers, to which a number is added as the one nearest to it times the scale. It wraps.
struct IntegerArgs {
  uint32_t* sums = nullptr;
  float scale = 0;
  // The largest of these kPeakSlots has the bits of the largest magnitude that was ever added.
  int32_t* peaks = nullptr;
};

inline constexpr int64_t kChecksumBlock = 1 << 16;

// Adds up TermOf over every kChecksumBlock elements.
struct ChecksumArgs {
  int64_t size;
  const uint32_t* bits;
  uint64_t* sums;

  constexpr uint32_t TermOf(int64_t i) const {
    return Mix32(bits[i] + static_cast<uint32_t>(i) * kMixSecond);
  }
};

class KernelBackend {
 public:
  virtual ~KernelBackend() = default;
  virtual void Drop(const DropArgs& args) const = 0;
  virtual void Norm(const NormArgs& args, float epsilon, Numbers out_td) const = 0;
  virtual void NormBackward(const NormArgs& args, const NormGradients& gradient) const = 0;
  virtual void Gate(const GateArgs& args, Numbers out_tf) const = 0;
  // Replaces x and the gate with their gradients.
  virtual void GateBackward(const GateArgs& args, Numbers out_gradient_tf) const = 0;
  virtual void Rotate(const RotationArgs& args) const = 0;
  virtual void Attend(const AttentionArgs& args) const = 0;
  // For AttendBackward, so that a few long sequences keep the whole processor busy.
  virtual int64_t AttentionParts(int64_t most_keys) const = 0;
  virtual void AttendBackward(const AttentionArgs& args,
                              const AttentionGradients& gradient) const = 0;
  virtual void LookUp(const LookupArgs& args) const = 0;
  virtual void Loss(const LossArgs& args) const = 0;
  virtual void Sift(const SiftArgs& args) const = 0;
  virtual void AddKept(const KeptProduct& args) const = 0;
  virtual void AddRows(const AddRowsArgs& args) const = 0;
  virtual void SumParts(const PartsArgs& args) const = 0;
  virtual void AddAsIntegers(const IntegerArgs& to, const float* x, int64_t size) const = 0;
  // The rest give the same bits on every kind of processor, for numbers above 1e-38, so that
  // replicas on different ones stay identical. The three updates also zero the gradient.
  virtual void AdamW(const AdamWArgs& args) const = 0;
  virtual void Bf16AdamW(const Bf16AdamWArgs& args) const = 0;
  virtual void Adafactor(const AdafactorArgs& args) const = 0;
  virtual void Squares(const SquaresArgs& args) const = 0;
  virtual void ToInt8(const Int8Args& args, uint64_t key) const = 0;
  // `int8` has `parts` runs of `blocks`, and x becomes their sum.
  virtual void SumInt8(const Int8Args& args, int64_t parts) const = 0;
  virtual void FromNf4(const Nf4Args& args) const = 0;
  virtual void Checksum(const ChecksumArgs& args) const = 0;
};

// Only in a build for CUDA. It works on the current stream.
const KernelBackend& CudaKernels();

}  // namespace muster
