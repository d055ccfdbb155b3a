#include "common/base/spelling.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/base/text.h"

namespace muster {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t best =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter == b[j] ? 0 : 1)});
      diagonal = row[j + 1];
      row[j + 1] = best;
    }
  }
  return row.back();
}

bool IsSlipFor(std::string_view typed, std::string_view meant) {
  // Two letters that change places are two edits, which a very short word can't afford.
  const size_t allowed = meant.size() < 4 ? 1 : std::max<size_t>(2, meant.size() / 4);
  return typed.size() <= meant.size() + allowed &&
         EditDistance(Lower(typed), Lower(meant)) <= allowed;
}

}  // namespace muster
