# What exports are taken to: the older Transformers, and llama.cpp. Only slow tests use it.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pytorch=2.10.0=cpu_mkl*
  - transformers=4.57
  - sentencepiece=0.2.1
  - protobuf=6.33
  - llama.cpp=*=cpu*
