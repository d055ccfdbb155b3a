# What `scripts/build --cuda` changes in build.yaml. CUDA 12.9 is the last that supports the P100.
# NCCL is the release that this LibTorch was built with.
channels: [conda-forge, nodefaults]
dependencies:
  - libtorch=2.10.0=cuda129_mkl*
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cuda-cuobjdump
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcusparse-dev
  - libcusolver-dev
  - nccl=2.29.3
