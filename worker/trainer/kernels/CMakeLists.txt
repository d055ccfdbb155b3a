# AVX2 and AVX-512 must give the same bits, so only the source says which products are fused.
add_library(muster_cpu_kernels OBJECT cpu/avx2.cc cpu/avx512.cc cpu/baseline.cc)
target_link_libraries(muster_cpu_kernels PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(muster_cpu_kernels PRIVATE -O3 -fno-math-errno -ffp-contract=off -Wno-psabi)
set_target_properties(muster_cpu_kernels PROPERTIES UNITY_BUILD OFF)

muster_library(muster_kernels
  SOURCES activation.cc adafactor.cc adamw.cc attention.cc cpu/cpu_backend.cc dispatch.cc dropout.cc
          flash_attention.cc int8_blocks.cc int8_matrix.cc integer_sum.cc memory.cc multiply.cc
          nf4.cc norm.cc packing.cc portable_math.cc reductions.cc rotation.cc sparse_gradient.cc
          tokens.cc trace.cc trouble.cc
          $<TARGET_OBJECTS:muster_cpu_kernels>
  LINKS torch OpenMP::OpenMP_CXX)
target_compile_options(muster_kernels PRIVATE -O3 -fno-math-errno -fno-trapping-math -ffp-contract=off)
set_target_properties(muster_kernels PROPERTIES UNITY_BUILD_BATCH_SIZE 0)

if(TARGET torch_cuda)
  muster_library(muster_cuda_kernels SOURCES cuda/cuda_backend.cu LINKS torch)
  # Which products get fused depends on the card, and replicas on different cards would drift.
  target_compile_options(muster_cuda_kernels PRIVATE --expt-relaxed-constexpr --fmad=false)
  target_link_libraries(muster_kernels PUBLIC muster_cuda_kernels)
  target_compile_definitions(muster_kernels PUBLIC MUSTER_CUDA)
endif()
