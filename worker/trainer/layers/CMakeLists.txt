muster_library(muster_layers PCH torch
  SOURCES attention.cc batch.cc decoder.cc feed_forward.cc lora.cc model.cc operations.cc
          parameters.cc position_bias.cc rms_norm.cc rotary.cc stack_ends.cc
  LINKS muster_kernels)
