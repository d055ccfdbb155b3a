#include "worker/trainer/data/cache/signature.h"

#include <unicode/uchar.h>

#include <algorithm>
#include <vector>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/kernels/vectorize.h"

namespace muster {
namespace {

using Minima = std::array<uint32_t, std::tuple_size_v<Sketch>>;

MUSTER_VECTORIZE void LowerMinima(uint32_t shingle, Minima& minima) {
  for (uint32_t i = 0; i < minima.size(); ++i)
    minima[i] = std::min(minima[i], Mix32(shingle + i * 0x9e3779b9));
}

}  // namespace

Sketch SketchOf(std::string_view text) {
  const std::string folded = Normalized(text, UnicodeForm::kFolded);
  std::vector<uint64_t> codes;
  for (size_t next = 0; next < folded.size();) {
    const int32_t code = NextCharacter(folded, next);
    if (u_isUWhiteSpace(code) == 0 && u_ispunct(code) == 0) codes.push_back(code);
  }
  codes.resize(std::max<size_t>(codes.size(), 5));
  Minima minima;
  minima.fill(UINT32_MAX);
  for (size_t i = 0; i + 5 <= codes.size(); ++i) {
    LowerMinima(static_cast<uint32_t>(HashWords({codes[i] << 42 | codes[i + 1] << 21 | codes[i + 2],
                                                 codes[i + 3] << 21 | codes[i + 4]})),
                minima);
  }
  Sketch sketch{};
  std::ranges::transform(minima, sketch.begin(),
                         [](uint32_t value) { return static_cast<uint16_t>(Mix32(value)); });
  return sketch;
}

double Similarity(const Sketch& a, const Sketch& b) {
  int equal = 0;
  for (size_t i = 0; i < a.size(); ++i) equal += a[i] == b[i] ? 1 : 0;
  return equal / static_cast<double>(a.size());
}

}  // namespace muster
