#include "common/job/text_template.h"

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {

TextTemplate::TextTemplate(std::string_view text) : pieces_(1) {
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter != '{' && letter != '}') {
      pieces_.back().literal += letter;
    } else if (i + 1 < text.size() && text[i + 1] == letter) {
      pieces_.back().literal += text[i++];
    } else {
      const size_t close = text.find_first_of("{}", i + 1);
      if (letter == '}' || close == text.npos || text[close] == '{') {
        FailInvalid("has an unmatched {0}; write {{column}} for a column and {0}{0} for a brace",
                    letter);
      }
      pieces_.back().column = Trim(text.substr(i + 1, close - i - 1));
      if (pieces_.back().column.empty())
        FailInvalid("has an empty {{}}; put a column's name in it");
      pieces_.emplace_back();
      i = close;
    }
  }
}

std::vector<std::string> TextTemplate::Columns() const {
  std::vector<std::string> columns;
  for (const Piece& piece : pieces_) {
    if (!piece.column.empty()) columns.push_back(piece.column);
  }
  return columns;
}

std::string TextTemplate::Render(
    const std::function<std::string(const std::string&)>& column) const {
  std::string text;
  for (const Piece& piece : pieces_) {
    text += piece.literal;
    if (!piece.column.empty()) text += column(piece.column);
  }
  return text;
}

}  // namespace muster
