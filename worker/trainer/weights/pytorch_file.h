#pragma once

#include "common/os/files.h"
#include "worker/trainer/weights/stored_tensor.h"

namespace muster {

// Reads a state dict that torch.save wrote, as a zip archive or in the format before PyTorch 1.6.
// Throws kInvalid with the cause alone.
TensorMap ReadPytorchFile(const fs::path& path);

}  // namespace muster
