#include "worker/trainer/kernels/cpu/cpu_backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <memory>
#include <new>
#include <numeric>
#include <string_view>

#include "worker/trainer/kernels/bf16_update.h"

namespace muster {
namespace {

MUSTER_VECTORIZE void UpdateRow(float* __restrict weight, float* __restrict gradient,
                                float* __restrict mean, float* __restrict mean_square,
                                int64_t width, AdamWFactors args) {
  for (int64_t i = 0; i < width; ++i) {
    const float g = gradient[i] * args.clip;
    const float m = mean[i] + args.gain1 * (g - mean[i]);
    const float v = mean_square[i] * args.beta2 + args.gain2 * g * g;
    weight[i] =
        weight[i] * args.decay - args.rate * (m / (std::sqrt(v) * args.unbias2 + args.epsilon));
    mean[i] = m;
    mean_square[i] = v;
    gradient[i] = 0;
  }
}

struct WholeRow {
  template <Rounding kRounding, bool kLive>
  MUSTER_ELEMENT UpdateCounts Update(const Bf16AdamWArgs args, int64_t row) const {
    const uint64_t row_key = RowKey(args, row);
    UpdateCounts sum;
    for (int64_t column = 0; column < args.width; ++column)
      sum.Add(UpdateBf16<kRounding, kLive>(args, row_key, row * args.width + column, column));
    return sum;
  }
};

MUSTER_VECTORIZE UpdateCounts UpdateRowInBf16(const Bf16AdamWArgs& args, int64_t row) {
  return UpdateBf16Row(args, row, WholeRow{});
}

MUSTER_VECTORIZE void RotateRow(const RotationArgs args, int64_t row) {
  const float* cosines = args.cosines + row * args.half;
  const float* sines = args.sines + row * args.half;
  for (int64_t head = 0; head < args.width; head += 2 * args.half) {
    float* x = args.x_te.As<float>() + row * args.stride + head;
    for (int64_t i = 0; i < args.half; ++i) args.Turn(cosines[i], sines[i], x[i], x[args.half + i]);
  }
}

// The sum of (x × factor)². Adds each term to `terms` too, unless that is null.
MUSTER_VECTORIZE double WeightedSquares(const float* __restrict x, const float* __restrict factor,
                                        double* __restrict terms, int64_t size) {
  std::array<double, kSquareLanes> sums{};
  const auto add = [&](int64_t i, int64_t lane) __attribute__((always_inline)) {
    const double value = static_cast<double>(x[i]) * factor[i];
    sums[lane] += value * value;
    if (terms != nullptr) terms[i] += value * value;
  };
  int64_t i = 0;
  for (; i + kSquareLanes <= size; i += kSquareLanes) {
    for (int64_t lane = 0; lane < kSquareLanes; ++lane) add(i + lane, lane);
  }
  for (; i < size; ++i) add(i, 0);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

MUSTER_VECTORIZE void ApplyToRow(float* __restrict weight, float* __restrict gradient,
                                 const float* __restrict factor, float rate, float decay,
                                 int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    weight[i] = weight[i] * decay - gradient[i] * factor[i] * rate;
    gradient[i] = 0;
  }
}

MUSTER_VECTORIZE void AddParts(const float* __restrict x, int64_t parts, int64_t stride,
                               float* __restrict out, int64_t size) {
  std::fill_n(out, size, 0);
  for (int64_t part = 0; part < parts; ++part, x += stride) {
    for (int64_t i = 0; i < size; ++i) out[i] += x[i];
  }
}

MUSTER_VECTORIZE uint64_t ChecksumOfRange(ChecksumArgs args, int64_t begin, int64_t end) {
  uint64_t sum = 0;
  for (int64_t i = begin; i < end; ++i) sum += args.TermOf(i);
  return sum;
}

MUSTER_VECTORIZE void BlockToInt8(const float* __restrict x, int64_t count, uint64_t key,
                                  Int8Block& __restrict block) {
  // Magnitudes compare as their bits do, and a compiler may reorder a maximum of integers.
  int32_t most = 0;
  for (int64_t i = 0; i < count; ++i)
    most = std::max(most, std::bit_cast<int32_t>(x[i]) & INT32_MAX);
  const float scale = block.scale =
      Int8Block::ScaleFor(Int8Block::Magnitude(std::bit_cast<float>(most)));
  for (int i = 0; i < count; ++i)
    block.values[i] = Int8Block::Round(x[i], scale, HashIndex(key, i));
  std::fill(block.values + count, block.values + kInt8Block, 0);
}

MUSTER_VECTORIZE void AddInt8Block(const Int8Block& __restrict block, int64_t count,
                                   float* __restrict x) {
  for (int i = 0; i < count; ++i) x[i] += block.At(i);
}

MUSTER_VECTORIZE void RowFromNf4(const Nf4Args args, int64_t row) {
  static constexpr auto kPairs = [] {
    std::array<std::array<float, 2>, 256> pairs{};
    for (int byte = 0; byte < 256; ++byte)
      pairs[byte] = {Nf4Args::Level(byte % 16), Nf4Args::Level(byte / 16)};
    return pairs;
  }();
  for (int64_t left = 0; left < args.width; left += kNf4Block) {
    const int64_t block = row * args.blocks() + left / kNf4Block;
    std::array<float, kNf4Block> x;
    for (int64_t i = 0; i < kNf4Block / 2; ++i)
      std::memcpy(&x[2 * i], &kPairs[args.codes[block * kNf4Block / 2 + i]], sizeof kPairs[0]);
    float* out = args.out.As<float>() + row * args.width + left;
    const float scale = args.scales[block];
    for (int64_t i = 0; i < std::min(kNf4Block, args.width - left); ++i) out[i] = x[i] * scale;
  }
}

// One thread takes each kSquareRows, in order.
void ForRowsInRuns(int64_t rows, const auto& body) {
#pragma omp parallel if (rows > kSquareRows)
  {
    const FlushDenormals flush;
#pragma omp for schedule(static, kSquareRows)
    for (int64_t row = 0; row < rows; ++row) body(row);
  }
}

}  // namespace

void CpuBackend::Rotate(const RotationArgs& args) const {
  ForRowsInRuns(args.rows, [&](int64_t row) { RotateRow(args, row); });
}

void CpuBackend::AddRows(const AddRowsArgs& args) const {
  for (int64_t row = 0; row < args.rows; ++row) {
    float* target = args.table_vd + args.ids_t[row] * args.width;
    for (int64_t i = 0; i < args.width; ++i) target[i] += args.rows_td[row * args.width + i];
  }
}

void CpuBackend::SumParts(const PartsArgs& args) const {
  constexpr int64_t kColumns = 256;
  const int64_t across = (args.inner + kColumns - 1) / kColumns;
#pragma omp parallel for if (args.outer * args.parts * args.inner > kWorthThreads)
  for (int64_t i = 0; i < args.outer * across; ++i) {
    const int64_t first = i % across * kColumns;
    AddParts(args.x + i / across * args.parts * args.inner + first, args.parts, args.inner,
             args.out + i / across * args.inner + first, std::min(kColumns, args.inner - first));
  }
}

void CpuBackend::AdamW(const AdamWArgs& args) const {
#pragma omp parallel if (args.rows * args.width > kWorthThreads)
  {
    const FlushDenormals flush;
#pragma omp for schedule(dynamic, 128)
    for (int64_t row = 0; row < args.rows; ++row) {
      const int64_t at = row * args.width;
      if (args.live == nullptr || args.live[row]) {
        UpdateRow(args.weight + at, args.gradient + at, args.mean + at, args.mean_square + at,
                  args.width, args.factors);
      } else if (args.factors.decay != 1) {
        for (int64_t i = 0; i < args.width; ++i) args.weight[at + i] *= args.factors.decay;
      }
    }
  }
}

void CpuBackend::Bf16AdamW(const Bf16AdamWArgs& args) const {
#pragma omp parallel if (args.rows * args.width > kWorthThreads)
  {
    const FlushDenormals flush;
#pragma omp for schedule(dynamic, 128)
    for (int64_t row = 0; row < args.rows; ++row) {
      const UpdateCounts counts = UpdateRowInBf16(args, row);
      args.counts[2 * row] = counts.made;
      args.counts[2 * row + 1] = counts.lost;
    }
  }
}

void CpuBackend::Adafactor(const AdafactorArgs& args) const {
  ForRowsInRuns(args.rows, [&](int64_t row) {
    if (args.row_factors[row] == 0 && args.decay == 1) return;
    ApplyToRow(args.weight + row * args.width, args.gradient + row * args.width,
               args.column_factors, static_cast<float>(args.rate * args.row_factors[row]),
               static_cast<float>(args.decay), args.width);
  });
}

void CpuBackend::Squares(const SquaresArgs& args) const {
  ForRowsInRuns(args.rows, [&](int64_t row) {
    if (args.row_factors != nullptr && args.row_factors[row] == 0) return;
    double* columns =
        args.of_columns == nullptr ? nullptr : args.of_columns + row / kSquareRows * args.width;
    args.of_rows[row] =
        WeightedSquares(args.gradient + row * args.width, args.column_factors, columns, args.width);
  });
}

void CpuBackend::ToInt8(const Int8Args& args, uint64_t key) const {
  ForRowsInRuns(args.blocks, [&](int64_t block) {
    BlockToInt8(args.x + block * kInt8Block, args.CountIn(block),
                HashWords({key, static_cast<uint64_t>(block)}), args.int8[block]);
  });
}

void CpuBackend::SumInt8(const Int8Args& args, int64_t parts) const {
  ForRowsInRuns(args.blocks, [&](int64_t block) {
    float* x = args.x + block * kInt8Block;
    std::fill_n(x, args.CountIn(block), 0);
    for (int64_t part = 0; part < parts; ++part)
      AddInt8Block(args.int8[part * args.blocks + block], args.CountIn(block), x);
  });
}

void CpuBackend::FromNf4(const Nf4Args& args) const {
  ForRowsInRuns(args.rows, [&](int64_t row) { RowFromNf4(args, row); });
}

void CpuBackend::Checksum(const ChecksumArgs& args) const {
#pragma omp parallel for if (args.size > kChecksumBlock)
  for (int64_t begin = 0; begin < args.size; begin += kChecksumBlock) {
    args.sums[begin / kChecksumBlock] =
        ChecksumOfRange(args, begin, std::min(begin + kChecksumBlock, args.size));
  }
}

const std::vector<const CpuBackend*>& CpuBackends() {
  static const std::vector<const CpuBackend*> kBackends = [] {
    std::vector<const CpuBackend*> backends;
    const char* const widest = std::getenv("MUSTER_CPU");
    if (__builtin_cpu_supports("x86-64-v4") &&
        (widest == nullptr || std::string_view(widest) != "avx2")) {
      // Intel's processors with AMX multiply pairs of bfloat16 more slowly than they do fp32.
      const Extensions extensions{
          __builtin_cpu_supports("avx512bf16") && !__builtin_cpu_supports("amx-bf16"),
          __builtin_cpu_supports("avx512vnni") != 0};
      static const std::array kAvx512 = {MakeAvx512Kernels(extensions), MakeAvx512Kernels({})};
      if (extensions.vnni) backends.push_back(kAvx512[0].get());
      backends.push_back(kAvx512[1].get());
    }
    if (__builtin_cpu_supports("x86-64-v3")) backends.push_back(&Avx2Kernels());
    backends.push_back(&BaselineKernels());
    return backends;
  }();
  return kBackends;
}

float* ThreadScratch(ScratchUse use, int64_t floats) {
  struct Buffer {
    std::unique_ptr<float, decltype(&std::free)> data{nullptr, &std::free};
    size_t bytes = 0;
  };
  thread_local std::array<Buffer, static_cast<size_t>(ScratchUse::kCount)> buffers;
  Buffer& buffer = buffers[static_cast<size_t>(use)];
  if (floats * sizeof(float) > buffer.bytes) {
    // Small pages would fall on the cache's sets at random, and crowd some of them.
    constexpr size_t kHugePage = 2 << 20;
    buffer.bytes = (floats * sizeof(float) + kHugePage - 1) / kHugePage * kHugePage;
    buffer.data.reset(static_cast<float*>(std::aligned_alloc(kHugePage, buffer.bytes)));
    if (!buffer.data) throw std::bad_alloc();
    madvise(buffer.data.get(), buffer.bytes, MADV_HUGEPAGE);
  }
  return buffer.data.get();
}

int64_t CachedFloats() {
  static const int64_t kFloats =
      std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20) / 2 / 4;
  return kFloats;
}

}  // namespace muster
