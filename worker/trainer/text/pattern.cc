#include "worker/trainer/text/pattern.h"

#include <unicode/regex.h>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster {
namespace {

void RequireMatched(UErrorCode status, const std::string& pattern) {
  if (U_FAILURE(status) != 0)
    FailInvalid("tokenizer.json: can't split text by {} ({}); choose another model",
                Quoted(pattern), u_errorName(status));
}

}  // namespace

struct Pattern::Compiled {
  std::unique_ptr<icu::RegexPattern> pattern;
};

Pattern::Pattern(const nlohmann::json& pattern)
    : text_(pattern.at(pattern.contains("Regex") ? "Regex" : "String")) {
  if (!pattern.contains("Regex")) return;
  UErrorCode status = U_ZERO_ERROR;
  // In Oniguruma, which the tokenizers library uses, ^ and $ match at every line feed.
  compiled_ =
      std::make_shared<Compiled>(std::unique_ptr<icu::RegexPattern>(icu::RegexPattern::compile(
          icu::UnicodeString::fromUTF8(text_), UREGEX_MULTILINE | UREGEX_UNIX_LINES, status)));
  RequireMatched(status, text_);
}

void Pattern::ForEachMatch(std::string_view text,
                           const std::function<void(size_t, size_t)>& visit) const {
  if (!compiled_) {
    for (size_t at = 0; !text_.empty() && (at = text.find(text_, at)) != text.npos;
         at += text_.size())
      visit(at, at + text_.size());
    return;
  }
  UErrorCode status = U_ZERO_ERROR;
  const std::unique_ptr<icu::RegexMatcher> matcher(compiled_->pattern->matcher(status));
  const icu::StringPiece bytes(text);
  const icu::LocalUTextPointer input(utext_openUTF8(nullptr, bytes.data(), bytes.size(), &status));
  RequireMatched(status, text_);
  matcher->setTimeLimit(20'000, status);  // Some seconds for one match, which only a trap needs.
  matcher->reset(input.getAlias());
  while (matcher->find(status) != 0) visit(matcher->start64(status), matcher->end64(status));
  RequireMatched(status, text_);
}

}  // namespace muster
