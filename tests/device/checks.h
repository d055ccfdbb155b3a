// Checks of the model, kernels, optimiser and parallel code on a device. They need only LibTorch,
// so scripts/gpu-check can build them on any machine that has PyTorch.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <string>
#include <vector>

#include "common/job/parallelism.h"
#include "worker/trainer/kernels/backend.h"
#include "worker/trainer/kernels/multiply.h"
#include "worker/trainer/parallel/group.h"

namespace muster {

// Prints a line. A failure sets the exit status and stops nothing, since a card's time is scarce.
void Expect(const std::string& what, bool holds);
// By the largest difference, over the largest expected value.
void ExpectClose(const std::string& what, const at::Tensor& actual, const at::Tensor& expected,
                 double tolerance = 1e-5);

// Each kernel against a slow twin, in fp64 with autograd.
void CheckKernels(at::Device device);

// Those whose bits must not depend on who computes what.
void CheckOrderlySums(at::Device device);
void CheckSparseGradients(at::Device device);
void CheckNf4(at::Device device);
// The products that only a CPU has, in bfloat16 and in int8.
void CheckNarrowCpuProducts();
// Prints the time of the head's two backward products at mT5-small's shape, dense and sparse.
void TimeHead(at::Device device);

// Those that take 16 bits on a GPU, against themselves in fp32. On the host they must be emulated.
void CheckHalfKernels(at::Device device, Precision precision);

// What a model is trained as.
struct Setup {
  Precision precision = Precision::kFp32;
  bool pure = false;  // Weights, gradients and the optimiser are in bfloat16.
  bool llama = false;
  Parallelism layout;
  bool varied = false;  // With the switches of BART, or of Gemma.
};

// Three steps, and generation, against the CPU's. `host_kernels` stands in for a device if not
// null.
void CheckTraining(at::Device device, const KernelBackend* host_kernels,
                   const std::vector<Setup>& setups);
// The same in each kind of layout, as one of these ranks, against one rank on the CPU.
void CheckLayouts(const GroupOptions& world);
// As one of `ranks` processes, the last of which then freezes.
void CheckGroup(at::Device device, int rank, int ranks, int port);
// Trains a model on a file of token ids, and prints a line of JSON for each step. `sizes` are its
// vocabulary, width, heads, key heads, head width, feed-forward width and layers.
void TimeSteps(at::Device device, const std::string& file, Setup setup,
               const std::array<int64_t, 7>& sizes);

// The CUDA kernels, run on this processor with a fibre for each of a block's threads.
const KernelBackend& EmulatedCudaKernels();

}  // namespace muster
