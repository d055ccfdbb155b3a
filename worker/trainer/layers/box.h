#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cstdint>

namespace muster {

// A run of elements, rows or sublayers.
struct Extent {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool Has(int64_t index) const { return begin <= index && index < end; }
  at::Tensor In(const at::Tensor& tensor) const { return tensor.slice(0, begin, end); }
  // One of `parts` whose sizes differ by at most one.
  Extent Part(int64_t index, int64_t parts) const {
    return {begin + size() * index / parts, begin + size() * (index + 1) / parts};
  }
  Extent Within(Extent other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
};

// A part of a matrix. A vector counts as one column.
struct Box {
  Extent rows;
  Extent columns;

  int64_t size() const { return rows.size() * columns.size(); }
  Box Within(const Box& other) const {
    return {rows.Within(other.rows), columns.Within(other.columns)};
  }
  // This part of a tensor that is itself the part `outer`.
  at::Tensor In(const at::Tensor& tensor, const Box& outer) const {
    const auto narrow = [](const at::Tensor& x, int64_t axis, Extent own, Extent has) {
      return x.narrow(axis, own.size() == 0 ? 0 : own.begin - has.begin, own.size());
    };
    const at::Tensor cropped = narrow(tensor, 0, rows, outer.rows);
    return tensor.dim() == 1 ? cropped : narrow(cropped, 1, columns, outer.columns);
  }
};

}  // namespace muster
