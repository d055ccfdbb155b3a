// The CPU's kernels are written once, in the other headers of this folder, and compiled for each
// instruction set. Those headers get the standard library from here, ahead of the choice of
// instructions, so that no function that the linker shares is compiled with them.
#pragma once

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {

// Either its rows or, if it is transposed, its columns are contiguous and `stride` apart.
struct Matrix {
  const void* data;
  int64_t stride = 0;
  bool transposed = false;
  Numbers::Type type = Numbers::Type::kFp32;

  int64_t element() const { return type == Numbers::Type::kFp32 ? 4 : 2; }
  const float* floats() const { return static_cast<const float*>(data); }
  Numbers numbers() const { return {const_cast<void*>(data), type}; }
  Matrix From(int64_t row, int64_t column) const {
    const int64_t skipped = transposed ? column * stride + row : row * stride + column;
    return {static_cast<const char*>(data) + skipped * element(), stride, transposed, type};
  }
};

// c [m, n] = a [m, k] × b [k, n], or += if it accumulates. k is at least 1.
struct Product {
  int64_t m = 0, n = 0, k = 0;
  Matrix a{}, b{};
  float* c = nullptr;
  int64_t c_stride = 0;
  bool accumulate = false;
  // These two are as in IntegerArgs, whose sums `c` then is. With them a must be transposed, and k
  // is cut into as few terms as have at most kProductDepth each.
  float integer_scale = 0;
  int32_t* peaks = nullptr;
};

inline constexpr int64_t kProductDepth = 256;

struct Int8Scale {
  float scale;
  int32_t sum;  // Of the bytes.
};

inline constexpr int64_t kInt8Run = 128;

// Rounds the Hadamard transform of each block of kInt8Run in a row to bytes, with a scale of its
// own. Zeros fill the last block up. The transform makes dot products kInt8Run times as large.
struct QuantizeArgs {
  int64_t rows, width;
  const float* x;
  int8_t* bytes = nullptr;
  Int8Scale* scales = nullptr;

  int64_t blocks() const { return (width + kInt8Run - 1) / kInt8Run; }
};

inline constexpr int64_t kInt8Strip = 64;

// c [rows, n] = a × b. Strips of b are [words, kInt8Strip], and a word has four bytes along k, each
// with 128 added. Strips of its scales are [blocks, kInt8Strip].
struct Int8Product {
  QuantizeArgs a;
  int64_t n;
  const int32_t* b;
  const float* b_scales;
  float* c;
};

// The `count` likeliest tokens of each row, best first, and their log-probabilities.
struct BestArgs {
  int64_t rows, width, count;
  const float* logits_rv;
  float* log_probabilities;
  int64_t* tokens;
};

// A GPU leaves the first five to LibTorch, or does without them.
class CpuBackend : public KernelBackend {
 public:
  // `c` stands for the product's. If it `rounds`, the operands count as bfloat16.
  virtual void Multiply(const Product& product, Numbers c, bool rounds) const = 0;
  virtual void Quantize(const QuantizeArgs& args) const = 0;
  virtual void Multiply(const Int8Product& product) const = 0;
  virtual void Best(const BestArgs& args) const = 0;
  // x becomes cap × tanh(x / cap).
  virtual void Cap(float* x, int64_t size, float cap) const = 0;
  // These are the same for every instruction set.
  void Rotate(const RotationArgs& args) const final;
  void AddRows(const AddRowsArgs& args) const final;
  void SumParts(const PartsArgs& args) const final;
  void AdamW(const AdamWArgs& args) const final;
  void Bf16AdamW(const Bf16AdamWArgs& args) const final;
  void Adafactor(const AdafactorArgs& args) const final;
  void Squares(const SquaresArgs& args) const final;
  void ToInt8(const Int8Args& args, uint64_t key) const final;
  void SumInt8(const Int8Args& args, int64_t parts) const final;
  void FromNf4(const Nf4Args& args) const final;
  void Checksum(const ChecksumArgs& args) const final;
};

// What some processors have beside AVX-512.
struct Extensions {
  bool bf16 = false;
  bool vnni = false;
};

// Those that this processor can run, the fastest first. MUSTER_CPU=avx2 leaves AVX-512 out.
const std::vector<const CpuBackend*>& CpuBackends();
std::unique_ptr<CpuBackend> MakeAvx512Kernels(Extensions extensions);
const CpuBackend& Avx2Kernels();
const CpuBackend& BaselineKernels();

// Aligned memory that the calling thread keeps, until it next asks for the same use.
enum class ScratchUse : uint8_t { kLeftPanel, kRightBlock, kWideSums, kSlices, kRows, kCount };
float* ThreadScratch(ScratchUse use, int64_t floats);

// The floats that may stay in a core's second-level cache while others stream through it.
int64_t CachedFloats();

// Below this many elements, waking other threads costs more than it saves.
inline constexpr int64_t kWorthThreads = 1 << 15;

}  // namespace muster
