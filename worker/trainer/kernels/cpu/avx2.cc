#include "worker/trainer/kernels/cpu/cpu_backend.h"

#pragma GCC push_options
#pragma GCC target("avx2,fma,popcnt")
#define MUSTER_ISA avx2
#define MUSTER_LANES 8
#include "worker/trainer/kernels/cpu/kernels.h"
#pragma GCC pop_options

const muster::CpuBackend& muster::Avx2Kernels() {
  static const avx2::Kernels kKernels;
  return kKernels;
}
