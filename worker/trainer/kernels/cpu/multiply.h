// Matrix products. A block of b is packed to stay in the second-level cache, panels of a pass by
// it, and each tile of c is summed in registers. What comes next is fetched meanwhile, which
// matters here: with a few hundred tokens, weights come from memory and are used only briefly.
#pragma once

#include "worker/trainer/kernels/cpu/integers.h"
#include "worker/trainer/kernels/cpu/words.h"

namespace muster::MUSTER_ISA {

inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;  // By the number of registers.
inline constexpr int64_t kTileColumns = kTileVectors * kLanes;
// Words of k at a time. It decides the order of additions.
inline constexpr int64_t kDepth = kProductDepth;
inline constexpr int64_t kLine = 16;  // Floats in a cache line.
inline constexpr int64_t kPanelStride = kDepth + kLine;
// A transposed panel has the rows of several tiles, so that it is read in whole cache lines.
inline constexpr int64_t kPanelRows = 8 * kTileRows;

// Walks over a part of a matrix, asking for one cache line at a time.
struct Prefetcher {
  Prefetcher() = default;
  Prefetcher(Matrix matrix, int64_t rows, int64_t columns)
      : run(static_cast<const char*>(matrix.data)),
        stride(matrix.stride * matrix.element()),
        length((matrix.transposed ? rows : columns) * matrix.element()),
        runs(length <= 0 ? 0 : (matrix.transposed ? columns : rows)) {}

  void Step() {
    if (runs <= 0) return;
    __builtin_prefetch(run + at, 0, 2);
    at += kLine * sizeof(float);
    if (at < length) return;
    at = 0;
    run += stride;
    --runs;
  }

  const char* run = nullptr;
  int64_t stride = 0, length = 0, runs = 0, at = 0;  // All but `runs` are in bytes.
};

template <bool kHigh, size_t... kLane>
Floats Interleaved(Floats a, Floats b, std::index_sequence<kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes + kHigh * kLanes / 2)...);
}

// Transposes a square of kLanes words, by as many perfect shuffles as kLanes has bits. What lies
// beyond `rows` and `depth` counts as zero.
template <typename Word>
void TransposeSquare(const auto* from, int64_t stride, int64_t rows, int64_t depth, float* to) {
  Floats x[kLanes];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kLanes; ++i)
    x[i] = i < rows ? Word::Along(from + i * stride, depth) : Floats{};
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
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i * Word::kInWord < depth) Store(to + i * kTileColumns, x[i]);
  }
}

// Into strips of [words, kTileColumns], the last filled up with zeros.
template <typename Word>
void PackRight(Matrix b, int64_t depth, int64_t columns, float* packed) {
  constexpr int64_t kInVector = kLanes * Word::kInWord;
  const int64_t padded = (columns + kTileColumns - 1) / kTileColumns * kTileColumns;
  const auto place = [=](int64_t k, int64_t column) {
    return packed + column / kTileColumns * kTileColumns * WordsFor<Word>(depth) +
           k / Word::kInWord * kTileColumns + column % kTileColumns;
  };
  WithType(b.numbers(), [=](const auto* data) {
    for (int64_t k = 0; !b.transposed && k < depth; k += Word::kInWord) {
      for (int64_t j = 0; j < padded; j += kLanes)
        Store(place(k, j), Word::Across(data + k * b.stride + j, b.stride, columns - j, depth - k));
    }
    for (int64_t j = 0; b.transposed && j < padded; j += kLanes) {
      const auto* rows = data + j * b.stride;
      int64_t k = 0;
      for (; k + kInVector <= depth; k += kInVector)
        TransposeSquare<Word>(rows + k, b.stride, columns - j, kInVector, place(k, j));
      if (k < depth) TransposeSquare<Word>(rows + k, b.stride, columns - j, depth - k, place(k, j));
    }
  });
}

// Keeps the orientation: [rows, stride], or [words, stride]. It writes whole vectors, so up to one
// more than it needs.
template <typename Word>
void PackLeft(Matrix a, int64_t rows, int64_t depth, float* packed, int64_t stride) {
  WithType(a.numbers(), [=](const auto* data) {
    for (int64_t i = 0; !a.transposed && i < rows; ++i) {
      for (int64_t k = 0; k < depth; k += kLanes * Word::kInWord)
        Store(packed + i * stride + k / Word::kInWord,
              Word::Along(data + i * a.stride + k, depth - k));
    }
    for (int64_t k = 0; a.transposed && k < depth; k += Word::kInWord) {
      for (int64_t i = 0; i < rows; i += kLanes)
        Store(packed + k / Word::kInWord * stride + i,
              Word::Across(data + k * a.stride + i, a.stride, rows - i, depth - k));
    }
  });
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

// As StoreTile, into integers. The tile's peaks are a vector of this thread's own.
template <int64_t kRows>
[[gnu::always_inline]] inline void AddTileAsIntegers(const Product out, const Floats* sums) {
  Peaks peaks;
  std::memcpy(&peaks, out.peaks, sizeof peaks);
  if (out.m == kRows && out.n == kTileColumns) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i) {
      float* c = out.c + i / kTileVectors * out.c_stride + i % kTileVectors * kLanes;
      Store(c, PlusAsIntegers(Load(c), sums[i], out.integer_scale, peaks));
    }
  } else {
    float spilled[kRows][kTileColumns];
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      Store(&spilled[i / kTileVectors][i % kTileVectors * kLanes], sums[i]);
    for (int64_t i = 0; i < out.m; ++i)
      AddToIntegers(out.c + i * out.c_stride, spilled[i], out.n, out.integer_scale, peaks);
  }
  std::memcpy(out.peaks, &peaks, sizeof peaks);
}

// `tile` has packed operands, at most kRows rows and at most kTileColumns columns. Its k is in
// words.
template <typename Word, int64_t kRows, bool kTransposed>
[[gnu::noinline]] void MultiplyTile(const Product& tile, Prefetcher& upcoming) {
  constexpr int64_t kUnrolled = 4;
  Floats sums[kRows * kTileVectors] = {};
  const float* a = tile.a.floats();
  const float* b = tile.b.floats();
  const auto step = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      Word::AddProduct(sums[i], a[i / kTileVectors * (kTransposed ? 1 : kPanelStride)],
                       Load(b + i % kTileVectors * kLanes));
    a += kTransposed ? kPanelRows : 1;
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

  if (kTransposed && tile.peaks != nullptr) return AddTileAsIntegers<kRows>(tile, sums);
  StoreTile<kRows>(tile, sums);
}

template <typename Word, bool kTransposed>
void MultiplyAnyTile(const Product& tile, Prefetcher& upcoming) {
  if (tile.m > kTileRows * 2 / 3) return MultiplyTile<Word, kTileRows, kTransposed>(tile, upcoming);
  if (tile.m > kTileRows / 3)
    return MultiplyTile<Word, kTileRows * 2 / 3, kTransposed>(tile, upcoming);
  MultiplyTile<Word, kTileRows / 3, kTransposed>(tile, upcoming);
}

// `block` is at most kDepth words deep, and its b is packed.
template <typename Word>
void MultiplyBlock(const Product& block, Prefetcher next_block) {
  const bool transposed = block.a.transposed;
  const int64_t words = WordsFor<Word>(block.k);
  const int64_t height = transposed ? kPanelRows : kTileRows;
  float* panel = ThreadScratch(ScratchUse::kLeftPanel, kPanelRows * kPanelStride);
  const auto multiply = transposed ? MultiplyAnyTile<Word, true> : MultiplyAnyTile<Word, false>;
  for (int64_t top = 0; top < block.m; top += height) {
    const int64_t end = std::min(top + height, block.m);
    // A short tile still multiplies the rows below it, and stores nothing of them.
    PackLeft<Word>(block.a.From(top, 0), end - top, block.k, panel,
                   transposed ? kPanelRows : kPanelStride);
    Prefetcher next_panel(block.a.From(end, 0), std::min(height, block.m - end), block.k);
    for (int64_t i = top; i < end; i += kTileRows) {
      // Fetched too early, the next block would only push this one out.
      const bool near_end = block.m - i <= 16 * kTileRows;
      for (int64_t j = 0; j < block.n; j += kTileColumns) {
        const Product tile{std::min(kTileRows, end - i),
                           std::min(kTileColumns, block.n - j),
                           words,
                           {panel + (i - top)},
                           {block.b.floats() + j * words},
                           block.c + i * block.c_stride + j,
                           block.c_stride,
                           block.accumulate,
                           block.integer_scale,
                           block.peaks};
        multiply(tile, next_panel.runs > 0 || !near_end ? next_panel : next_block);
      }
    }
  }
}

// The size of the parts when `size` is cut evenly into `parts`, in multiples of `unit`.
inline int64_t EvenPart(int64_t size, int64_t parts, int64_t unit) {
  return ((size + parts - 1) / parts + unit - 1) / unit * unit;
}

// c = sum(column, count), or += if it accumulates.
inline void FinishRow(auto* c, int64_t size, bool accumulate, const auto& sum) {
  ForVectors(size, [&](int64_t j, int64_t count) {
    Store(c + j, accumulate ? Load(c + j, count) + sum(j, count) : sum(j, count), count);
  });
}

// `c` stands for the product's. One in bfloat16 is rounded only once, when its sums are whole.
template <typename Word, typename Out>
void MultiplyOnThisThread(const Product& p, Out* c) {
  if (p.m <= 0 || p.n <= 0) return;
  constexpr int64_t kDeepest = kDepth * Word::kInWord;
  const int64_t depth = EvenPart(p.k, (p.k + kDeepest - 1) / kDeepest, kLine * Word::kInWord);
  const int64_t widest = CachedFloats() / kDepth;
  const int64_t width = EvenPart(p.n, (p.n + widest - 1) / widest, kTileColumns);
  float* packed = ThreadScratch(ScratchUse::kRightBlock, WordsFor<Word>(depth) * width);
  Peaks peaks{};
  for (int64_t j = 0; j < p.n; j += width) {
    Product block{.m = p.m,
                  .n = std::min(width, p.n - j),
                  .b = {packed},
                  .integer_scale = p.integer_scale,
                  .peaks = p.peaks == nullptr ? nullptr : reinterpret_cast<int32_t*>(&peaks)};
    if constexpr (std::is_same_v<Out, float>) {
      block.c = c + j;
      block.c_stride = p.c_stride;
      block.accumulate = p.accumulate;
    } else {
      block.c = ThreadScratch(ScratchUse::kWideSums, p.m * width);
      block.c_stride = width;
    }
    for (int64_t k = 0; k < p.k; k += depth, block.accumulate = true) {
      block.k = std::min(depth, p.k - k);
      block.a = p.a.From(0, k);
      PackRight<Word>(p.b.From(k, j), block.k, block.n, packed);
      const int64_t next_k = k + depth < p.k ? k + depth : 0;
      const int64_t next_j = next_k == 0 ? j + width : j;
      MultiplyBlock<Word>(block, {p.b.From(next_k, next_j), std::min(depth, p.k - next_k),
                                  std::min(width, p.n - next_j)});
    }
    for (int64_t i = 0; !std::is_same_v<Out, float> && i < p.m; ++i) {
      FinishRow(c + i * p.c_stride + j, block.n, p.accumulate,
                [&](int64_t at, int64_t count) { return Load(block.c + i * width + at, count); });
    }
  }
  if (p.peaks != nullptr) RaisePeak(p.peaks, peaks);
}

// As MultiplyTile, but a has any stride.
template <typename Word, int64_t kRows>
[[gnu::noinline]] void MultiplyTileInPlace(const Product& tile) {
  Floats sums[kRows * kTileVectors] = {};
  int64_t rows[kRows];
  for (int64_t i = 0; i < kRows; ++i)
    rows[i] = std::min(i, tile.m - 1) * (tile.a.transposed ? 1 : tile.a.stride);
  const int64_t step = tile.a.transposed ? tile.a.stride : 1;
  const float* a = tile.a.floats();
  const float* b = tile.b.floats();
#pragma GCC unroll 4
  for (int64_t left = tile.k; left > 0; --left, a += step, b += kTileColumns) {
#pragma GCC unroll 32
    for (int64_t i = 0; i < kRows * kTileVectors; ++i)
      Word::AddProduct(sums[i], a[rows[i / kTileVectors]], Load(b + i % kTileVectors * kLanes));
  }
  StoreTile<kRows>(tile, sums);
}

// For a product in fp32 that fits in the cache. Fetching ahead would cost more than it saves, and
// so would packing a, unless that makes its words.
template <typename Word>
void MultiplyInCache(const Product& p) {
  const int64_t words = WordsFor<Word>(p.k);
  float* packed = ThreadScratch(ScratchUse::kRightBlock, words * EvenPart(p.n, 1, kTileColumns));
  PackRight<Word>(p.b, p.k, p.n, packed);
  Matrix a = p.a;
  if constexpr (Word::kInWord > 1) {
    a.stride = EvenPart(a.transposed ? p.m : words, 1, kLine) | kLine;
    float* panel = ThreadScratch(ScratchUse::kLeftPanel, (a.transposed ? words : p.m) * a.stride);
    PackLeft<Word>(p.a, p.m, p.k, panel, a.stride);
    a.data = panel;
  }
  for (int64_t i = 0; i < p.m; i += kTileRows) {
    const int64_t rows = std::min(kTileRows, p.m - i);
    const auto multiply = rows > kTileRows * 2 / 3 ? MultiplyTileInPlace<Word, kTileRows>
                          : rows > kTileRows / 3   ? MultiplyTileInPlace<Word, kTileRows * 2 / 3>
                                                   : MultiplyTileInPlace<Word, kTileRows / 3>;
    for (int64_t j = 0; j < p.n; j += kTileColumns) {
      multiply({rows,
                std::min(kTileColumns, p.n - j),
                words,
                a.From(i, 0),
                {packed + j * words},
                p.c + i * p.c_stride + j,
                p.c_stride,
                p.accumulate});
    }
  }
}

// A long sum into a small c is cut into slices of k, whose number doesn't depend on the threads.
template <typename Word>
void MultiplyBySlices(const Product& p, Numbers c, int64_t slices) {
  const int64_t depth = EvenPart(p.k, slices, kDepth * Word::kInWord);
  const int64_t size = p.m * p.n;
  slices = (p.k + depth - 1) / depth;
  float* partial = ThreadScratch(ScratchUse::kSlices, slices * size);
  ForEach(slices, size * p.k, [&](int64_t slice) {
    const int64_t k = slice * depth;
    MultiplyOnThisThread<Word>(
        {p.m, p.n, std::min(depth, p.k - k), p.a.From(0, k), p.b.From(k, 0), nullptr, p.n},
        partial + slice * size);
  });
  ForEach(p.m, slices * size, [&](int64_t i) {
    WithType(c, [&](auto* out) {
      FinishRow(out + i * p.c_stride, p.n, p.accumulate, [&](int64_t j, int64_t count) {
        Floats sum{};
        for (int64_t slice = 0; slice < slices; ++slice)
          sum += Load(partial + slice * size + i * p.n + j, count);
        return sum;
      });
    });
  });
}

template <typename Word>
void MultiplyOnAllThreads(const Product& p, Numbers c) {
  constexpr int64_t kSlices = 32;
  // Unless a is transposed its rows are tokens, and no token's result may depend on how many.
  if (p.peaks == nullptr && p.k >= kSlices * std::max({p.a.transposed ? p.m : 0, p.n, kDepth}))
    return MultiplyBySlices<Word>(p, c, kSlices);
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
    WithType(c, [&](auto* out) {
      MultiplyOnThisThread<Word>(
          {std::min(rows, p.m - i), std::min(columns, p.n - j), p.k, p.a.From(i, 0), p.b.From(0, j),
           nullptr, p.c_stride, p.accumulate, p.integer_scale, p.peaks},
          out + i * p.c_stride + j);
    });
  });
}

}  // namespace muster::MUSTER_ISA
