muster_library(muster_weights PCH torch
  SOURCES architecture.cc export.cc llama_family.cc pickle.cc pretrained.cc pytorch_file.cc
          safetensors.cc stored_tensor.cc t5_family.cc
  LINKS muster_parallel muster_records)
