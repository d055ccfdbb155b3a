#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"

namespace muster::jinja {
namespace {

using CharacterTest = std::function<bool(int32_t)>;

// Python counts the four separator controls as white space, and Unicode doesn't.
bool IsSpace(int32_t code) { return u_isUWhiteSpace(code) != 0 || (code >= 0x1c && code <= 0x1f); }

std::string_view StripLeft(std::string_view text, const CharacterTest& strips) {
  size_t start = 0;
  for (size_t next = 0; start < text.size() && strips(NextCharacter(text, next));) start = next;
  return text.substr(start);
}

std::string_view StripRight(std::string_view text, const CharacterTest& strips) {
  size_t end = 0;
  for (size_t next = 0; next < text.size();) {
    if (!strips(NextCharacter(text, next))) end = next;
  }
  return text.substr(0, end);
}

std::string Strip(std::string_view text, const std::string& method, const Value& characters) {
  std::set<int32_t> codes;
  for (size_t next = 0; !characters.IsNone() && next < characters.Text().size();)
    codes.insert(NextCharacter(characters.Text(), next));
  const CharacterTest strips = [&](int32_t code) {
    return characters.IsNone() ? IsSpace(code) : codes.contains(code);
  };
  if (method != "rstrip") text = StripLeft(text, strips);
  return std::string(method == "lstrip" ? text : StripRight(text, strips));
}

size_t Find(std::string_view text, std::string_view part) {
  const void* found = memmem(text.data(), text.size(), part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

// A negative `most` is no limit on the number of cuts.
List SplitText(std::string_view text, const Value& separator, int64_t most) {
  List parts;
  const auto add = [&](std::string_view part) {
    parts.emplace_back(std::string(part));
    RequireWeight(static_cast<double>(parts.size() * sizeof(Value)));
  };
  if (separator.IsNone()) {
    while (!(text = WithoutLeadingSpace(text)).empty()) {
      const size_t rest =
          std::ssize(parts) == most ? 0 : StripLeft(text, std::not_fn(IsSpace)).size();
      add(text.substr(0, text.size() - rest));
      text.remove_prefix(text.size() - rest);
    }
    return parts;
  }
  if (separator.Text().empty()) FailInvalid("it splits text at an empty separator");
  for (size_t at = 0;
       std::ssize(parts) != most && (at = Find(text, separator.Text())) != text.npos;) {
    add(text.substr(0, at));
    text.remove_prefix(at + separator.Text().size());
  }
  add(text);
  return parts;
}

std::string JoinTexts(const List& parts, const std::string& separator) {
  std::string text;
  for (const Value& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part.Text();
    RequireWeight(static_cast<double>(text.size()));
  }
  return text;
}

std::string InCase(const std::string& text, const std::string& method) {
  icu::UnicodeString out;
  const icu::UnicodeString in = icu::UnicodeString::fromUTF8(text);
  if (method == "upper") {
    out = icu::UnicodeString(in).toUpper(icu::Locale::getRoot());
  } else if (method == "lower") {
    out = icu::UnicodeString(in).toLower(icu::Locale::getRoot());
  } else {
    bool starts = true;
    for (int32_t i = 0; i < in.length(); i = in.moveIndex32(i, 1)) {
      const UChar32 code = in.char32At(i);
      out.append(starts ? u_totitle(code) : u_tolower(code));
      starts = method == "title" && u_hasBinaryProperty(code, UCHAR_CASED) == 0;
    }
  }
  std::string bytes;
  return out.toUTF8String(bytes);
}

std::optional<Value> TextMethod(const Value& x, const std::string& name, const Arguments& given) {
  const std::string& text = x.Text();
  if (name == "strip" || name == "lstrip" || name == "rstrip")
    return Strip(text, name, given.Get(0, "chars", nullptr));
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize")
    return InCase(text, name);
  const Value first = given.Get(0, "sep", nullptr);
  if (name == "split")
    return SplitText(text, first, given.Get(1, "maxsplit", int64_t{-1}).Integer());
  if (name == "join") return JoinTexts(first.Items(), text);
  if (name == "replace")
    return JoinTexts(SplitText(text, first.Text(), given.Get(2, "count", int64_t{-1}).Integer()),
                     given.Get(1, "new").Text());
  if (given.positional.size() != 1) return std::nullopt;
  if (name == "count") return std::ssize(SplitText(text, first.Text(), -1)) - 1;
  if (name == "find") {
    const size_t at = Find(text, first.Text());
    return at == text.npos ? -1 : CountCharacters(text.substr(0, at));
  }
  if (name != "startswith" && name != "endswith") return std::nullopt;
  return std::ranges::any_of(
      first.IfList() != nullptr ? *first.IfList() : List{first}, [&](const Value& part) {
        return name == "startswith" ? text.starts_with(part.Text()) : text.ends_with(part.Text());
      });
}

std::optional<Value> DictMethod(const Value& x, const std::string& name, const Arguments& given) {
  if (name == "get") {
    const Value member = x.Member(given.Get(0, ""));
    return member.IsUndefined() ? given.Get(1, "", nullptr) : member;
  }
  if (name != "items" && name != "keys" && name != "values") return std::nullopt;
  List items;
  for (const auto& [key, value] : *x.IfDict())
    items.push_back(name == "keys"     ? key
                    : name == "values" ? value
                                       : Value(List{key, value}, Value::Sequence::kTuple));
  return items;
}

}  // namespace

std::string_view WithoutTrailingSpace(std::string_view text) { return StripRight(text, IsSpace); }
std::string_view WithoutLeadingSpace(std::string_view text) { return StripLeft(text, IsSpace); }

std::optional<Value> CallMethod(const Value& x, const std::string& name,
                                const Arguments& arguments) {
  if (x.IfText() != nullptr) return TextMethod(x, name, arguments);
  return x.IfDict() != nullptr ? DictMethod(x, name, arguments) : std::nullopt;
}

}  // namespace muster::jinja
