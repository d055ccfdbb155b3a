#pragma once

#include "worker/trainer/data/dataset.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

struct ExtensionInputs {
  const JobSettings& settings;
  const ByPart<std::vector<NamedPath>>& files;
  DataCache cache;
  int threads = 1;
  bool needs_rows = true;  // Not if the weights will come from a checkpoint or a peer.
};

// Gives `pretrained` any tokens that model.add_languages and model.add_characters ask for.
void ExtendVocabulary(const ExtensionInputs& inputs, Pretrained& pretrained);

}  // namespace muster
