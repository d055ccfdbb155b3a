#pragma once

#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/data/dataset.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

struct SwapInputs {
  const SwapSettings& swap;
  DataSettings data;
  int64_t seed;
  const ByPart<std::vector<NamedPath>>& files;
  DataCache cache;
  int threads = 1;
  std::optional<FileContents> saved;  // The tokenizer that a checkpoint has.
  bool needs_rows = true;             // Not if the weights will come from a checkpoint or a peer.
};

// Learns a tokenizer from the job's training text, and gives it to `pretrained`, with rows for it.
v1::TokenizerSwap SwapTokenizer(const SwapInputs& inputs, Pretrained& pretrained);

}  // namespace muster
