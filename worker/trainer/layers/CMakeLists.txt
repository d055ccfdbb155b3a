muster_library(muster_layers PCH torch
  SOURCES batch.cc decoder.cc feed_forward.cc lora.cc model.cc operations.cc parameters.cc
          rms_norm.cc
          llama/llama.cc llama/rotary.cc t5/position_bias.cc t5/t5.cc
  LINKS muster_kernels)
