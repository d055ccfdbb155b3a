muster_library(muster_layers PCH torch
  SOURCES absolute_positions.cc attention.cc batch.cc decoder.cc feed_forward.cc logits.cc lora.cc
          model.cc norm.cc operations.cc parameters.cc parcel_gradients.cc position_bias.cc
          projection.cc rotary.cc stack_ends.cc
  LINKS muster_kernels)
