#include <unicode/uchar.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"

namespace muster::jinja {
namespace {

// The fewest digits that read back as it, with an exponent where Python has one.
std::string FloatText(double number) {
  if (!std::isfinite(number)) return std::format("{}", number);
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 64> buffer{};
  const std::string text(
      buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number,
                                   plain ? std::chars_format::fixed : std::chars_format::scientific)
                         .ptr);
  return plain && text.find('.') == text.npos ? text + ".0" : text;
}

std::string QuotedAsPython(const std::string& text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string out(1, quote);
  for (size_t start = 0, next = 0; start < text.size(); start = next) {
    const UChar32 code = NextCharacter(text, next);
    if (code == quote || code == '\\') {
      out += {'\\', static_cast<char>(code)};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      out += {'\\', code == '\n' ? 'n' : code == '\r' ? 'r' : 't'};
    } else if (code == ' ' || (U_GET_GC_MASK(code) & (U_GC_C_MASK | U_GC_Z_MASK)) == 0) {
      out.append(text, start, next - start);
    } else {
      out += code < 0x100     ? std::format("\\x{:02x}", code)
             : code < 0x10000 ? std::format("\\u{:04x}", code)
                              : std::format("\\U{:08x}", code);
    }
  }
  return out + quote;
}

std::string Repr(const Value& value) {
  if (value.IsUndefined()) return "Undefined";
  return value.IfText() != nullptr ? QuotedAsPython(value.Text()) : ToText(value);
}

class JsonWriter {
 public:
  explicit JsonWriter(const Arguments& options)
      : ascii_(options.Get(0, "ensure_ascii").IsTrue()),
        sorted_(options.Get(3, "sort_keys").IsTrue()) {
    if (const Value indent = options.Get(1, "indent", nullptr); !indent.IsNone()) {
      indent_ = indent.IsInteger() ? Operate("*", " ", indent).Text() : indent.Text();
      comma_ = ",";
    }
    if (const Value separators = options.Get(2, "separators", nullptr); !separators.IsNone()) {
      comma_ = ItemOf(separators, int64_t{0}).Text();
      colon_ = ItemOf(separators, int64_t{1}).Text();
    }
  }

  std::string Write(const Value& value) && {
    Add(value, 0);
    return std::move(out_);
  }

 private:
  void Add(const Value& value, int depth) {
    if (const List* items = value.IfList()) {
      AddEach("[]", *items, depth, [&](const Value& item) { Add(item, depth + 1); });
    } else if (value.IfDict() != nullptr) {
      Members members = *value.IfDict();
      if (sorted_) std::ranges::stable_sort(members, IsLess, &Members::value_type::first);
      AddEach("{}", members, depth, [&](const auto& member) {
        Add(member.first.IfText() != nullptr ? member.first : ToJson(member.first, {}), 0);
        out_ += colon_;
        Add(member.second, depth + 1);
      });
    } else if (value.IfText() != nullptr) {
      out_ += Json(value.Text()).dump(-1, ' ', ascii_, Json::error_handler_t::replace);
    } else if (value.IsNone() || value.IsNumber()) {
      out_ += value.IsNone() ? "null" : Lower(ToText(value));
    } else {
      value.FailAs("something that JSON can hold");
    }
  }

  void AddEach(std::string_view brackets, const auto& items, int depth, const auto& add) {
    out_ += brackets[0];
    for (const auto& item : items) {
      if (&item != items.data()) out_ += comma_;
      StartLine(depth + 1);
      add(item);
    }
    if (!items.empty()) StartLine(depth);
    out_ += brackets[1];
  }

  void StartLine(int depth) {
    RequireWeight(static_cast<double>(out_.size() + (indent_ ? depth * indent_->size() : 0)));
    if (!indent_) return;
    out_ += '\n';
    for (int level = 0; level < depth; ++level) out_ += *indent_;
  }

  bool ascii_;
  bool sorted_;
  std::optional<std::string> indent_;
  std::string comma_ = ", ";
  std::string colon_ = ": ";
  std::string out_;
};

}  // namespace

std::string ToText(const Value& value) {
  if (value.IfText() != nullptr) return value.Text();
  if (value.IsUndefined()) return "";
  if (value.IsNone()) return "None";
  if (value.IsBool()) return value.IsTrue() ? "True" : "False";
  if (value.IsInteger()) return std::to_string(value.Integer());
  if (value.IsNumber()) return FloatText(value.Number());
  std::vector<std::string> parts;
  if (const Members* members = value.IfDict()) {
    for (const auto& [key, item] : *members) parts.push_back(Repr(key) + ": " + Repr(item));
    return "{" + Join(parts) + "}";
  }
  if (value.IfList() == nullptr || value.sequence() == Value::Sequence::kGenerator)
    value.FailAs("something to print");
  for (const Value& item : *value.IfList()) parts.push_back(Repr(item));
  if (value.sequence() == Value::Sequence::kList) return "[" + Join(parts) + "]";
  return "(" + Join(parts) + (parts.size() == 1 ? ",)" : ")");
}

std::string ToJson(const Value& value, const Arguments& options) {
  return JsonWriter(options).Write(value);
}

}  // namespace muster::jinja
