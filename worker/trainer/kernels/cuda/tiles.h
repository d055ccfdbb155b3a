// Products of square tiles, of which each thread of a block has 4 × 4 in its registers.
#pragma once

#include "worker/trainer/kernels/cuda/quads.h"

namespace muster::gpu {

inline constexpr int kTile = 64;
inline constexpr int kTileDepth = 16;          // Of a product's sum, staged at a time.
inline constexpr int kTileStride = kTile + 4;  // Spreads a column over the memory banks.
inline constexpr int kRowThreads = kTile / 4;  // They share four rows, and are in one warp.
inline constexpr int kTileSharedFloats = (kTile + 2 * kTileDepth) * kTileStride;

// At most kTile rows of a matrix in global memory. What lies outside them reads as zero.
template <typename Float>
struct Rows {
  Float* data;
  int stride, rows, columns;

  MUSTER_DEVICE Quad Load(int row, int column) const {
    if (row >= rows || column >= columns) return {};
    return LoadQuad(data + int64_t{row} * stride + column, columns - column);
  }
  MUSTER_DEVICE void Store(int row, int column, const Quad& quad) const {
    if (row < rows && column < columns)
      StoreQuad(data + int64_t{row} * stride + column, quad, columns - column);
  }
};

// A thread's part of a tile.
struct Patch {
  Quad rows[4] = {};
};

// Every thread of the block must make each call. Each waits before it writes shared memory and
// before it reads, so calls can follow each other in any order.
template <typename Thread>
class Tiles {
 public:
  MUSTER_DEVICE explicit Tiles(const Thread& thread) : thread_(thread) {}

  // Where this thread's patch starts.
  MUSTER_DEVICE int row() const { return thread_.index / kRowThreads * 4; }
  MUSTER_DEVICE int column() const { return thread_.index % kRowThreads * 4; }

  // a × bᵀ.
  MUSTER_DEVICE Patch Compare(const Rows<const float>& a, const Rows<const float>& b) const {
    const int own_row = thread_.index / 4;
    const int own_column = thread_.index % 4 * 4;
    Patch sums;
    for (int first = 0; first < a.columns; first += kTileDepth) {
      const Quad of_a = a.Load(own_row, first + own_column);
      const Quad of_b = b.Load(own_row, first + own_column);
      thread_.Sync();
      for (int i = 0; i < 4; ++i) {
        Left()[(own_column + i) * kTileStride + own_row] = of_a.x[i];
        Right()[(own_column + i) * kTileStride + own_row] = of_b.x[i];
      }
      thread_.Sync();
      if (row() < a.rows) AddProduct(Left(), sums);
    }
    return sums;
  }

  // Keeps the tile, or its transpose, in shared memory.
  MUSTER_DEVICE void Hold(const Patch& patch, bool transposed) const {
    thread_.Sync();
    for (int i = 0; i < 4; ++i) {
      if (transposed) {
        QuadAt(Held(), column() + i, row()) = {
            {patch.rows[0].x[i], patch.rows[1].x[i], patch.rows[2].x[i], patch.rows[3].x[i]}};
      } else {
        QuadAt(Held(), row() + i, column()) = patch.rows[i];
      }
    }
    thread_.Sync();
  }
  MUSTER_DEVICE float HeldAt(int i, int j) const { return Held()[i * kTileStride + j]; }

  // out = (out × before + heldᵀ × b) × after, with a factor for each row. Unless it `adds`, `out`
  // isn't read.
  MUSTER_DEVICE void Mix(const Rows<const float>& b, const Rows<float>& out, bool adds,
                         const Quad& before = {{1, 1, 1, 1}},
                         const Quad& after = {{1, 1, 1, 1}}) const {
    for (int left = 0; left < out.columns; left += kTile) {
      Patch sums;
      for (int first = 0; first < b.rows; first += kTileDepth) {
        const int own_row = thread_.index / kRowThreads;
        const Quad of_b = b.Load(first + own_row, left + column());
        thread_.Sync();
        QuadAt(Right(), own_row, column()) = of_b;
        thread_.Sync();
        if (row() < out.rows) AddProduct(Held() + int64_t{first} * kTileStride, sums);
      }
      for (int i = 0; i < 4; ++i) {
        Quad x = adds ? out.Load(row() + i, left + column()) : Quad{};
        for (int j = 0; j < 4; ++j)
          x.x[j] = fmaf(x.x[j], before.x[i], sums.rows[i].x[j]) * after.x[i];
        out.Store(row() + i, left + column(), x);
      }
    }
  }

 private:
  MUSTER_DEVICE float* Held() const { return thread_.shared; }
  MUSTER_DEVICE float* Left() const { return Held() + int64_t{kTile} * kTileStride; }
  MUSTER_DEVICE float* Right() const { return Left() + int64_t{kTileDepth} * kTileStride; }
  MUSTER_DEVICE static Quad& QuadAt(float* matrix, int i, int j) {
    return *reinterpret_cast<Quad*>(&matrix[i * kTileStride + j]);
  }

  // sums += leftᵀ × Right(), of which both have kTileDepth rows.
  MUSTER_DEVICE void AddProduct(float* left, Patch& sums) const {
    for (int k = 0; k < kTileDepth; ++k) {
      const Quad a = QuadAt(left, k, row());
      const Quad b = QuadAt(Right(), k, column());
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums.rows[i].x[j] = fmaf(a.x[i], b.x[j], sums.rows[i].x[j]);
      }
    }
  }

  const Thread& thread_;
};

}  // namespace muster::gpu
