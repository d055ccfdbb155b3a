// LibTorch picks its code for these by the processor, and the last bit then differs between ranks.
// On a CPU each of these has one result. On a GPU they are LibTorch's.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <vector>

namespace muster {

at::Tensor Sines(const at::Tensor& x);
at::Tensor Cosines(const at::Tensor& x);
// These two are for the host. They work in fp64, and round to the type of x.
at::Tensor Powers(double base, const at::Tensor& x);
at::Tensor Logarithms(const at::Tensor& x);

// Of each column of a contiguous matrix on the host, as torch.mean and torch.std give them.
std::array<std::vector<float>, 2> MeansAndDeviations(const at::Tensor& x);

// x becomes cap × tanh(x / cap). It is contiguous.
void CapInPlace(const at::Tensor& x, double cap);

}  // namespace muster
