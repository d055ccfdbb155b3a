# The independent references that tests compare with, and the linters.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pytorch=2.10.0=cpu_mkl*
  - transformers=5.17
  - peft=0
  - accelerate=1
  - lightning=2
  - sentencepiece=0.2.1
  - protobuf=6.33
  - sacrebleu=2
  - rouge-score=0.1
  - tensorboard=2
  - pyarrow=24
  - datasets=5
  - openpyxl=3
  - pytest=9
  - psutil=7
  - pyyaml=6
  - jsonschema=4
  - openssh=10
  - seaweedfs=4
  - clang-tools=22.1
  - clang-22
  - shellcheck=0.11
  - ruff=0.16
  - mypy=2.3
