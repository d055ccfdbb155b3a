muster_library(muster_weights PCH torch
  SOURCES adapter.cc export.cc pickle.cc pretrained.cc pytorch_file.cc safetensors.cc
          stored_tensor.cc
  LINKS muster_parallel muster_records)
