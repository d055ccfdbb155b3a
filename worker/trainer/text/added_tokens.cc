#include "worker/trainer/text/added_tokens.h"

#include <unicode/uchar.h>

#include <utility>

#include "common/base/text.h"
#include "common/base/unicode.h"

namespace muster {
namespace {

bool IsInWord(std::string_view text, size_t position) {
  if (position >= text.size()) return false;
  while (position > 0 && (text[position] & 0xc0) == 0x80) --position;
  const UChar32 code = NextCharacter(text, position);
  return u_hasBinaryProperty(code, UCHAR_ALPHABETIC) != 0 ||
         (U_GET_GC_MASK(code) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
}

}  // namespace

void AddedTokenMatcher::Add(std::string_view text, const PieceVocabulary::Added& token) {
  index_.Add(text, static_cast<int32_t>(tokens_.size()));
  tokens_.push_back(token);
}

void AddedTokenMatcher::Encode(std::string_view text, After after, std::vector<int32_t>& ids,
                               const std::function<void(std::string_view, After)>& encode) const {
  size_t done = 0;
  for (size_t position = 0; position < text.size() && !tokens_.empty();) {
    size_t longest = 0;
    const PieceVocabulary::Added* token = nullptr;
    index_.ForEachMatch(text.substr(position), [&](size_t length, int32_t place) {
      longest = length;
      token = &tokens_[place];
    });
    if (token == nullptr || (token->whole_word && (IsInWord(text, position - 1) ||
                                                   IsInWord(text, position + longest)))) {
      position += std::max<size_t>(longest, 1);
      continue;
    }
    encode(WithoutSpaces(text.substr(done, position - done), false, token->strips_left),
           std::exchange(after, After::kAddedToken));
    ids.push_back(token->id);
    const std::string_view rest = text.substr(position + longest);
    done = position =
        text.size() - (token->strips_right ? WithoutSpaces(rest, true, false) : rest).size();
  }
  encode(text.substr(done), after);
}

}  // namespace muster
