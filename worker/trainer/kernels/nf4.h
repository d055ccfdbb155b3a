// NormalFloat4 (Dettmers et al., 2023). Each run of 64 along a row has one fp32 scale, its largest
// magnitude, and each weight is the nearest of 16 levels: 4.5 bits in all.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace muster {

class Nf4Matrix {
 public:
  Nf4Matrix() = default;
  // The host rounds the fp32 matrix, so that every device gets the same levels.
  Nf4Matrix(const at::Tensor& on_host, at::Device device);

  // These rows, in fp32 or in a GPU's 16 bits.
  at::Tensor Rows(int64_t begin, int64_t end, at::ScalarType type) const;
  int64_t bytes() const;

 private:
  int64_t width_ = 0;
  at::Tensor codes_, scales_;
};

}  // namespace muster
