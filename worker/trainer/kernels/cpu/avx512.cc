#include "worker/trainer/kernels/cpu/cpu_backend.h"

#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,popcnt")
#define MUSTER_ISA avx512
#define MUSTER_LANES 16
#include "worker/trainer/kernels/cpu/kernels.h"
#pragma GCC pop_options

std::unique_ptr<muster::CpuBackend> muster::MakeAvx512Kernels(Extensions extensions) {
  return std::make_unique<avx512::Kernels>(extensions);
}
