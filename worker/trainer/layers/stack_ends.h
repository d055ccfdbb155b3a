// The first and last sublayers of an encoder or a decoder.
#pragma once

#include <memory>

#include "worker/trainer/layers/sublayer.h"

namespace muster {

// Embeds the stack's tokens, and makes the positions that its layers share. `embedding` must
// outlive it.
std::unique_ptr<Sublayer> MakeStackInput(const Blueprint& from, const Embedding& embedding);
// The encoder's output becomes the memory. Of the decoder's, the tokens that have a label go on to
// the head.
std::unique_ptr<Sublayer> MakeStackOutput(const Blueprint& from);

}  // namespace muster
