// Threads move four numbers at a time, since narrower loads leave much of a card's memory idle.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include "worker/trainer/kernels/cuda/threads.h"

namespace muster::gpu {

// Four that move in one instruction.
template <typename T>
struct alignas(4 * sizeof(T)) Four {
  T x[4];
};
using Quad = Four<float>;

// Those from `count` on are zero.
template <typename T>
MUSTER_DEVICE Four<T> LoadQuad(const T* from, int count = 4) {
  if (count >= 4 && reinterpret_cast<uintptr_t>(from) % sizeof(Four<T>) == 0)
    return *reinterpret_cast<const Four<T>*>(from);
  Four<T> quad{};
  for (int i = 0; i < 4; ++i) quad.x[i] = i < count ? from[i] : T{};
  return quad;
}

template <typename T>
MUSTER_DEVICE void StoreQuad(T* to, const Four<T>& quad, int count = 4) {
  if (count >= 4 && reinterpret_cast<uintptr_t>(to) % sizeof(Four<T>) == 0) {
    *reinterpret_cast<Four<T>*>(to) = quad;
    return;
  }
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = quad.x[i];
  }
}

template <typename To, typename From>
MUSTER_DEVICE Four<To> Converted(const Four<From>& quad) {
  return {{To(quad.x[0]), To(quad.x[1]), To(quad.x[2]), To(quad.x[3])}};
}

// Every thread of a launch takes the same branch, which costs little beside a load.
MUSTER_DEVICE Quad LoadQuad(Numbers from, int64_t at, int count) {
  if (from.type == Numbers::Type::kBf16)
    return Converted<float>(LoadQuad(from.As<c10::BFloat16>() + at, count));
  if (from.type == Numbers::Type::kFp16)
    return Converted<float>(LoadQuad(from.As<c10::Half>() + at, count));
  return LoadQuad(from.As<float>() + at, count);
}

MUSTER_DEVICE void StoreQuad(Numbers to, int64_t at, const Quad& quad, int count) {
  if (to.type == Numbers::Type::kBf16) {
    StoreQuad(to.As<c10::BFloat16>() + at, Converted<c10::BFloat16>(quad), count);
  } else if (to.type == Numbers::Type::kFp16) {
    StoreQuad(to.As<c10::Half>() + at, Converted<c10::Half>(quad), count);
  } else {
    StoreQuad(to.As<float>() + at, quad, count);
  }
}

// The columns before `end` that one of several threads takes in turn, a quad at a time.
struct Columns {
  int first, end;
  int threads = kWarp;

  static constexpr Columns Of(int64_t width, int thread, int threads = kWarp) {
    return {4 * thread, static_cast<int>(width), threads};
  }
  // Calls body(column, the columns from there to the end).
  template <typename Body>
  MUSTER_DEVICE void ForEach(const Body& body) const {
    for (int column = first; column < end; column += 4 * threads) body(column, end - column);
  }
};

// Runs piece(row, columns) with a warp for every kColumns of a row, so that a few wide rows still
// occupy the whole card.
template <typename Piece>
struct WarpPerPiece {
  static constexpr int kColumns = 1024;

  int64_t rows, width;
  Piece piece;

  constexpr int64_t InRow() const { return BlocksFor(width, kColumns); }

  template <typename Thread>
  MUSTER_DEVICE void operator()(const Thread& thread) const {
    const int64_t number = thread.block * kBlockWarps + thread.index / kWarp;
    const int64_t row = number / InRow();
    const auto begin = static_cast<int>(number - row * InRow()) * kColumns;
    const int end = begin + kColumns < width ? begin + kColumns : static_cast<int>(width);
    if (row < rows) piece(row, Columns{begin + 4 * (thread.index % kWarp), end});
  }
};

}  // namespace muster::gpu
