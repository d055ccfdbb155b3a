// MinHash: a short sketch of a text, from which its overlap with another can be estimated.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace muster {

using Sketch = std::array<uint16_t, 64>;

struct Signature {
  Sketch source;
  Sketch target;
};

// Over runs of five characters, so that it needs no words. Case, spacing and punctuation don't
// count.
Sketch SketchOf(std::string_view text);
// An estimate of the Jaccard similarity.
double Similarity(const Sketch& a, const Sketch& b);

}  // namespace muster
