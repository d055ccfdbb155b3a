// Matrix products. A block of b is packed to stay in the second-level cache, panels of a pass by
// it, and each tile of c is summed in registers. What comes next is fetched meanwhile, which
// matters here: with a few hundred tokens, weights come from memory and are used only briefly.
#pragma once

#include "worker/trainer/kernels/cpu/lanes.h"

namespace muster::MUSTER_ISA {

inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;  // By the number of registers.
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;
inline constexpr int64_t kDepth = 256;  // Of k, at a time. It alone decides the order of additions.
inline constexpr int64_t kLine = 16;    // Floats in a cache line.
inline constexpr int64_t kPanelStride = kDepth + kLine;

// Walks over a part of a matrix, asking for one cache line at a time.
struct Prefetcher {
  Prefetcher() = default;
  Prefetcher(Matrix matrix, int64_t rows, int64_t columns)
      : run(matrix.data),
        stride(matrix.stride),
        length(matrix.transposed ? rows : columns),
        runs(length <= 0 ? 0 : (matrix.transposed ? columns : rows)) {}

  void Step() {
    if (runs <= 0) return;
    __builtin_prefetch(run + at, 0, 2);
    at += kLine;
    if (at < length) return;
    at = 0;
    run += stride;
    --runs;
  }

  const float* run = nullptr;
  int64_t stride = 0, length = 0, runs = 0, at = 0;
};

template <bool kHigh, size_t... kLane>
Floats Interleaved(Floats a, Floats b, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes + kHigh * kLanes / 2)...);
}

// Transposes a square of kLanes, by as many perfect shuffles as kLanes has bits.
inline void TransposeSquare(const float* from, int64_t stride, int64_t rows, float* to) {
  Floats x[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) x[i] = i < rows ? Load(from + i * stride) : Floats{};
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Floats y[kLanes];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      constexpr auto kEach = std::make_index_sequence<kLanes>();
      y[2 * i] = Interleaved<false>(x[i], x[i + kLanes / 2], kEach);
      y[2 * i + 1] = Interleaved<true>(x[i], x[i + kLanes / 2], kEach);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) x[i] = y[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i) Store(to + i * kTileColumns, x[i]);
}

// Into strips of [depth, kTileColumns], the last filled up with zeros.
inline void PackRight(Matrix b, int64_t depth, int64_t columns, float* packed) {
  const int64_t padded = (columns + kTileColumns - 1) / kTileColumns * kTileColumns;
  const auto place = [&](int64_t k, int64_t column) {
    return packed + column / kTileColumns * kTileColumns * depth + k * kTileColumns +
           column % kTileColumns;
  };
  for (int64_t k = 0; !b.transposed && k < depth; ++k) {
    for (int64_t j = 0; j < padded; j += kLanes)
      Store(place(k, j), Load(b.data + k * b.stride + j, columns - j));
  }
  for (int64_t j = 0; b.transposed && j < padded; j += kLanes) {
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes)
      TransposeSquare(b.data + j * b.stride + k, b.stride, columns - j, place(k, j));
    for (; k < depth; ++k) {
      for (int64_t i = j; i < j + kLanes; ++i)
        *place(k, i) = i < columns ? b.data[i * b.stride + k] : 0;
    }
  }
}

// Keeps the orientation, so that it is only a copy: [rows, kPanelStride], or [depth, kTileRows].
inline void PackLeft(Matrix a, int64_t rows, int64_t depth, float* packed) {
  if (rows < kTileRows) std::memset(packed, 0, kTileRows * kPanelStride * sizeof(float));
  for (int64_t i = 0; !a.transposed && i < rows; ++i) {
    for (int64_t k = 0; k < depth; k += kLanes)
      Store(packed + i * kPanelStride + k, Load(a.data + i * a.stride + k, depth - k));
  }
  for (int64_t k = 0; a.transposed && k < depth; ++k) {
    if (rows == kTileRows) {
      std::memcpy(packed + k * kTileRows, a.data + k * a.stride, kTileRows * sizeof(float));
    } else {
      for (int64_t i = 0; i < rows; ++i) packed[k * kTileRows + i] = a.data[k * a.stride + i];
    }
  }
}

// `out` is a copy, which the stores can't be thought to change.
template <int64_t kRows>
[[gnu::always_inline]] inline void StoreTile(const Product out, const Floats* sums) {
  if (out.m == kRows && out.n == kTileColumns) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      float* c = out.c + i / kTileVectors * out.c_stride + i % kTileVectors * kLanes;
      Store(c, out.accumulate ? Load(c) + sums[i] : sums[i]);
    }
    return;
  }
  float spilled[kRows][kTileColumns];
#pragma GCC unroll 32
  for (int64_t i = 0; i < kRows * kTileVectors; ++i)
    Store(&spilled[i / kTileVectors][i % kTileVectors * kLanes], sums[i]);
  for (int64_t i = 0; i < out.m; ++i) {
    float* c = out.c + i * out.c_stride;
    ForVectors(out.n, [&](int64_t j, int64_t count) {
      Store(c + j, Load(&spilled[i][j]) + (out.accumulate ? Load(c + j, count) : Floats{}), count);
    });
  }
}

// `tile` has packed operands, at most kRows rows and at most kTileColumns columns.
template <int64_t kRows, bool kTransposed>
[[gnu::noinline]] void MultiplyTile(const Product& tile, Prefetcher& upcoming) {
  constexpr int64_t kUnrolled = 4;
  Floats sums[kRows * kTileVectors] = {};
  const float* a = tile.a.data;
  const float* b = tile.b.data;
  const auto step = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      sums[i] += a[i / kTileVectors * (kTransposed ? 1 : kPanelStride)] *
                 Load(b + i % kTileVectors * kLanes);
    a += kTransposed ? kTileRows : 1;
    b += kTileColumns;
  };
  Prefetcher ahead = upcoming;
  Prefetcher own({tile.c, tile.c_stride}, tile.m, tile.n);
  int64_t left = tile.k;
  for (; left >= kUnrolled && own.runs > 0; left -= kUnrolled) {
    own.Step();
#pragma GCC unroll 4
    for (int64_t i = 0; i < kUnrolled; ++i) step();
  }
  for (; left >= kUnrolled; left -= kUnrolled) {
    ahead.Step();
#pragma GCC unroll 4
    for (int64_t i = 0; i < kUnrolled; ++i) step();
  }
  for (; left > 0; --left) step();
  upcoming = ahead;

  StoreTile<kRows>(tile, sums);
}

template <bool kTransposed>
void MultiplyAnyTile(const Product& tile, Prefetcher& upcoming) {
  if (tile.m > kTileRows * 2 / 3) return MultiplyTile<kTileRows, kTransposed>(tile, upcoming);
  if (tile.m > kTileRows / 3) return MultiplyTile<kTileRows * 2 / 3, kTransposed>(tile, upcoming);
  MultiplyTile<kTileRows / 3, kTransposed>(tile, upcoming);
}

// `block` is at most kDepth deep, and its b is packed.
inline void MultiplyBlock(const Product& block, Prefetcher next_block) {
  float* panel = ThreadScratch(ScratchUse::kLeftPanel, kTileRows * kPanelStride);
  for (int64_t i = 0; i < block.m; i += kTileRows) {
    const int64_t rows = std::min(kTileRows, block.m - i);
    PackLeft(block.a.From(i, 0), rows, block.k, panel);
    // Transposed, a panel shares its first cache lines with this one.
    const int64_t skipped = block.a.transposed ? kTileRows - 1 : 0;
    Prefetcher next_panel(block.a.From(i + rows + skipped, 0),
                          std::min(kTileRows, block.m - i - rows) - skipped, block.k);
    // Fetched too early, the next block would only push this one out.
    const bool near_end = block.m - i <= 16 * kTileRows;
    for (int64_t j = 0; j < block.n; j += kTileColumns) {
      const Product tile{rows,
                         std::min(kTileColumns, block.n - j),
                         block.k,
                         {panel},
                         {block.b.data + j * block.k},
                         block.c + i * block.c_stride + j,
                         block.c_stride,
                         block.accumulate};
      (block.a.transposed
           ? MultiplyAnyTile<true>
           : MultiplyAnyTile<false>)(tile,
                                     next_panel.runs > 0 || !near_end ? next_panel : next_block);
    }
  }
}

// The size of the parts when `size` is cut evenly into `parts`, in multiples of `unit`.
inline int64_t EvenPart(int64_t size, int64_t parts, int64_t unit) {
  return ((size + parts - 1) / parts + unit - 1) / unit * unit;
}

inline void MultiplyOnThisThread(const Product& p) {
  if (p.m <= 0 || p.n <= 0) return;
  const int64_t depth = EvenPart(p.k, (p.k + kDepth - 1) / kDepth, kLine);
  const int64_t widest = CachedFloats() / kDepth;
  const int64_t width = EvenPart(p.n, (p.n + widest - 1) / widest, kTileColumns);
  float* packed = ThreadScratch(ScratchUse::kRightBlock, depth * width);
  for (int64_t j = 0; j < p.n; j += width) {
    for (int64_t k = 0; k < p.k; k += depth) {
      const Product block{p.m,
                          std::min(width, p.n - j),
                          std::min(depth, p.k - k),
                          p.a.From(0, k),
                          {packed},
                          p.c + j,
                          p.c_stride,
                          p.accumulate || k > 0};
      PackRight(p.b.From(k, j), block.k, block.n, packed);
      const int64_t next_k = k + depth < p.k ? k + depth : 0;
      const int64_t next_j = next_k == 0 ? j + width : j;
      MultiplyBlock(block, {p.b.From(next_k, next_j), std::min(depth, p.k - next_k),
                            std::min(width, p.n - next_j)});
    }
  }
}

// As MultiplyTile, but only b is packed.
template <int64_t kRows>
[[gnu::noinline]] void MultiplyTileInPlace(const Product& tile) {
  Floats sums[kRows * kTileVectors] = {};
  int64_t rows[kRows];
  for (int64_t i = 0; i < kRows; ++i)
    rows[i] = std::min(i, tile.m - 1) * (tile.a.transposed ? 1 : tile.a.stride);
  const int64_t step = tile.a.transposed ? tile.a.stride : 1;
  const float* a = tile.a.data;
  const float* b = tile.b.data;
#pragma GCC unroll 4
  for (int64_t left = tile.k; left > 0; --left, a += step, b += kTileColumns) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      sums[i] += a[rows[i / kTileVectors]] * Load(b + i % kTileVectors * kLanes);
  }
  StoreTile<kRows>(tile, sums);
}

// For a product that fits in the cache. Packing a, and fetching ahead, would cost more than they
// save.
inline void MultiplyInCache(const Product& p) {
  const int64_t padded = EvenPart(p.n, 1, kTileColumns);
  float* packed = ThreadScratch(ScratchUse::kRightBlock, p.k * padded);
  PackRight(p.b, p.k, p.n, packed);
  for (int64_t i = 0; i < p.m; i += kTileRows) {
    const int64_t rows = std::min(kTileRows, p.m - i);
    const auto multiply = rows > kTileRows * 2 / 3 ? MultiplyTileInPlace<kTileRows>
                          : rows > kTileRows / 3   ? MultiplyTileInPlace<kTileRows * 2 / 3>
                                                   : MultiplyTileInPlace<kTileRows / 3>;
    for (int64_t j = 0; j < p.n; j += kTileColumns) {
      multiply({rows,
                std::min(kTileColumns, p.n - j),
                p.k,
                p.a.From(i, 0),
                {packed + j * p.k},
                p.c + i * p.c_stride + j,
                p.c_stride,
                p.accumulate});
    }
  }
}

// A long sum into a small c is cut into slices of k, whose number doesn't depend on the threads.
inline void MultiplyBySlices(const Product& p, int64_t slices) {
  const int64_t depth = EvenPart(p.k, slices, kDepth);
  const int64_t size = p.m * p.n;
  slices = (p.k + depth - 1) / depth;
  float* partial = ThreadScratch(ScratchUse::kSlices, slices * size);
  ForEach(slices, size * p.k, [&](int64_t slice) {
    const int64_t k = slice * depth;
    MultiplyOnThisThread({p.m, p.n, std::min(depth, p.k - k), p.a.From(0, k), p.b.From(k, 0),
                          partial + slice * size, p.n});
  });
  ForEach(p.m, slices * size, [&](int64_t i) {
    float* c = p.c + i * p.c_stride;
    ForVectors(p.n, [&](int64_t j, int64_t count) {
      Floats sum = p.accumulate ? Load(c + j, count) : Floats{};
      for (int64_t slice = 0; slice < slices; ++slice)
        sum += Load(partial + slice * size + i * p.n + j, count);
      Store(c + j, sum, count);
    });
  });
}

inline void MultiplyOnAllThreads(const Product& p) {
  constexpr int64_t kSlices = 32;
  if (p.k >= kSlices * std::max({p.m, p.n, kDepth})) return MultiplyBySlices(p, kSlices);
  const int64_t threads = p.m * p.n * p.k > 16 * kWorthThreads ? omp_get_max_threads() : 1;
  // A part for each thread, in the grid that packs the least twice. Long sides are cut further, so
  // that a thread that shares its core holds up no other.
  int64_t down = 1;
  const auto packing = [&](int64_t parts) { return p.m / parts + p.n / (threads / parts); };
  for (int64_t parts = 2; parts <= threads; ++parts) {
    if (threads % parts == 0 && packing(parts) < packing(down)) down = parts;
  }
  constexpr int64_t kLongest = 4096;
  const int64_t rows = std::min(EvenPart(p.m, down, kTileRows), kLongest / kTileRows * kTileRows);
  const int64_t columns = std::min(EvenPart(p.n, threads / down, kTileColumns), kLongest);
  const int64_t across = (p.n + columns - 1) / columns;
  const int64_t parts = (p.m + rows - 1) / rows * across;
  ForEach(parts, threads == 1 ? 0 : parts * kWorthThreads, [&](int64_t part) {
    const int64_t i = part / across * rows;
    const int64_t j = part % across * columns;
    MultiplyOnThisThread({std::min(rows, p.m - i), std::min(columns, p.n - j), p.k, p.a.From(i, 0),
                          p.b.From(0, j), p.c + i * p.c_stride + j, p.c_stride, p.accumulate});
  });
}

}  // namespace muster::MUSTER_ISA
