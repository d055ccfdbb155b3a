// PackedAttention in bfloat16, by LibTorch's FlashAttention. Every card that has bfloat16 runs it.
#pragma once

#include "worker/trainer/kernels/attention.h"

namespace muster {

PackedAttention::Output FlashForward(const PackedAttention& attention);
// It gives the same bits each time, because the trainer asks LibTorch for deterministic algorithms.
QueryKeyValue FlashBackward(const PackedAttention& attention, const PackedAttention::Output& out,
                            const at::Tensor& mixed_gradient_te);

}  // namespace muster
