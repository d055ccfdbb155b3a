# Lets scripts/lint read the C++ that calls CUDA and NCCL, with no build for CUDA.
channels: [conda-forge, nodefaults]
dependencies:
  - cuda-cudart-dev_linux-64=12.9
  - cuda-crt-dev_linux-64=12.9
  - nccl=2.29.3
