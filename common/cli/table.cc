#include "common/cli/table.h"

#include <unicode/uchar.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/unicode.h"

namespace muster {
namespace {

size_t DisplayWidth(const std::string& text) {
  size_t width = 0;
  for (size_t next = 0; next < text.size();) {
    const UChar32 code = NextCharacter(text, next);
    const int32_t east_asian = u_getIntPropertyValue(code, UCHAR_EAST_ASIAN_WIDTH);
    if (u_charType(code) == U_NON_SPACING_MARK) continue;
    width += east_asian == U_EA_WIDE || east_asian == U_EA_FULLWIDTH ? 2 : 1;
  }
  return width;
}

}  // namespace

std::string FormatTable(const Table& rows) {
  Table cells = rows;
  std::vector<size_t> widths;
  for (auto& row : cells) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      std::ranges::replace_if(
          row[i], [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
      row[i] = OneLine(row[i]);
      widths[i] = std::max(widths[i], DisplayWidth(row[i]));
    }
  }
  std::string text;
  for (const auto& row : cells) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += row[i] + std::string(widths[i] - DisplayWidth(row[i]) + 2, ' ');
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace muster
