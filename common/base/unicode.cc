#include "common/base/unicode.h"

#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>

#include <format>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

const icu::Normalizer2& NormalizerOf(UnicodeForm form) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer =
      form == UnicodeForm::kComposed     ? icu::Normalizer2::getNFCInstance(status)
      : form == UnicodeForm::kDecomposed ? icu::Normalizer2::getNFDInstance(status)
      : form == UnicodeForm::kCompatible ? icu::Normalizer2::getNFKCInstance(status)
                                         : icu::Normalizer2::getNFKCCasefoldInstance(status);
  Check(U_SUCCESS(status) != 0);
  return *normalizer;
}

}  // namespace

std::string Normalized(std::string_view text, UnicodeForm form) {
  std::string normalized;
  icu::StringByteSink<std::string> sink(&normalized, static_cast<int32_t>(text.size()));
  UErrorCode status = U_ZERO_ERROR;
  NormalizerOf(form).normalizeUTF8(0, text, sink, nullptr, status);
  return normalized;
}

bool IsNormalized(std::string_view text, UnicodeForm form) {
  UErrorCode status = U_ZERO_ERROR;
  return NormalizerOf(form).isNormalizedUTF8(text, status) != 0;
}

std::string_view WithoutSpaces(std::string_view text, bool left, bool right) {
  size_t first = text.size();
  size_t end = 0;
  for (size_t start = 0, next = 0; start < text.size() && (right || first == text.size());
       start = next) {
    if (u_isUWhiteSpace(NextCharacter(text, next)) != 0) continue;
    first = std::min(first, start);
    end = next;
  }
  if (right) text = text.substr(0, end);
  return left ? text.substr(std::min(first, text.size())) : text;
}

int64_t CountMarks(std::string_view text) {
  const std::string parts = Normalized(text, UnicodeForm::kDecomposed);
  int64_t marks = 0;
  for (size_t next = 0; next < parts.size();) {
    const int32_t code = NextCharacter(parts, next);
    marks += (U_GET_GC_MASK(code) & U_GC_M_MASK) != 0 || code == 0x200c || code == 0x200d ? 1 : 0;
  }
  return marks;
}

std::string WithControlsEscaped(std::string_view text) {
  std::string escaped;
  for (size_t start = 0, next = 0; start < text.size(); start = next) {
    const int32_t code = NextCharacter(text, next);
    const bool control = code >= 0x7f && code < 0xa0;
    const bool separator = code == 0x2028 || code == 0x2029;
    const bool embedding_or_override = code >= 0x202a && code <= 0x202e;
    const bool isolate = code >= 0x2066 && code <= 0x2069;
    if (control || separator || embedding_or_override || isolate) {
      escaped += std::format("\\u{:04x}", code);
    } else {
      escaped += text.substr(start, next - start);
    }
  }
  return escaped;
}

std::string OneLine(std::string_view bytes) {
  std::string line;
  for (const char letter : WithControlsEscaped(Printable(bytes)))
    line += letter == '\n' ? std::string_view("\\n") : std::string_view(&letter, 1);
  return line;
}

}  // namespace muster
