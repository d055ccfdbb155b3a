// The CPU's kernels are written once, in the other headers of this folder, and compiled for each
// instruction set. Those headers get the standard library from here, ahead of the choice of
// instructions, so that no function that the linker shares is compiled with them.
#pragma once

#include <immintrin.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>
#include <vector>

#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {

// Either its rows or, if it is transposed, its columns are contiguous and `stride` apart.
struct Matrix {
  const float* data;
  int64_t stride;
  bool transposed = false;

  Matrix From(int64_t row, int64_t column) const {
    return {data + (transposed ? column * stride + row : row * stride + column), stride,
            transposed};
  }
};

// c [m, n] = a [m, k] × b [k, n], or += if it accumulates. k is at least 1.
struct Product {
  int64_t m, n, k;
  Matrix a, b;
  float* c;
  int64_t c_stride;
  bool accumulate = false;
};

// The `count` likeliest tokens of each row, best first, and their log-probabilities.
struct BestArgs {
  int64_t rows, width, count;
  const float* logits_rv;
  float* log_probabilities;
  int64_t* tokens;
};

// A GPU leaves the first two to LibTorch.
class CpuBackend : public KernelBackend {
 public:
  virtual void Multiply(const Product& product) const = 0;
  virtual void Best(const BestArgs& args) const = 0;
  // These are the same for every instruction set.
  void Rotate(const RotationArgs& args) const final;
  void AddRows(const AddRowsArgs& args) const final;
  void AdamW(const AdamWArgs& args) const final;
  void Bf16AdamW(const Bf16AdamWArgs& args) const final;
  void Adafactor(const AdafactorArgs& args) const final;
  void Squares(const SquaresArgs& args) const final;
  void ToInt8(const Int8Args& args, uint64_t key) const final;
  void SumInt8(const Int8Args& args, int64_t parts) const final;
  void Checksum(const ChecksumArgs& args) const final;
};

// Those that this processor can run, the fastest first.
const std::vector<const CpuBackend*>& CpuBackends();
const CpuBackend& Avx512Kernels();
const CpuBackend& Avx2Kernels();
const CpuBackend& BaselineKernels();

// Aligned memory that the calling thread keeps, until it next asks for the same use.
enum class ScratchUse : uint8_t { kLeftPanel, kRightBlock, kSlices, kRows, kCount };
float* ThreadScratch(ScratchUse use, int64_t floats);

// The floats that may stay in a core's second-level cache while others stream through it.
int64_t CachedFloats();

// Below this many elements, waking other threads costs more than it saves.
inline constexpr int64_t kWorthThreads = 1 << 15;

}  // namespace muster
