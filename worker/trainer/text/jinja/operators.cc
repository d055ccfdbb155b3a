#include <algorithm>
#include <cmath>
#include <cstring>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"

namespace muster::jinja {
namespace {

bool Contains(const Value& all, const Value& one) {
  if (const std::string* text =
          all.IfText())  // Unlike find, it takes linear time for any two texts.
    return memmem(text->data(), text->size(), one.Text().data(), one.Text().size()) != nullptr;
  if (all.IfList() != nullptr) return std::ranges::count(*all.IfList(), one) > 0;
  return std::ranges::count(all.Items(), one) > 0;
}

Value Repeated(const Value& x, int64_t times) {
  times = std::max<int64_t>(times, 0);
  RequireWeight(static_cast<double>(x.weight()) * static_cast<double>(times));
  if (x.IfList() != nullptr) {
    List items;
    for (int64_t i = 0; i < times; ++i)
      items.insert(items.end(), x.IfList()->begin(), x.IfList()->end());
    return {items, x.sequence()};
  }
  std::string text;
  for (int64_t i = 0; i < times; ++i) text += x.Text();
  return text;
}

Value Arithmetic(std::string_view sign, const Value& a, const Value& b) {
  const double x = a.Number();
  const double y = b.Number();
  const bool divides = sign == "/" || sign == "//" || sign == "%";
  if (divides && y == 0) FailInvalid("it divides by zero");
  const double result = sign == "+"    ? x + y
                        : sign == "-"  ? x - y
                        : sign == "*"  ? x * y
                        : sign == "/"  ? x / y
                        : sign == "//" ? std::floor(x / y)
                        : sign == "%"  ? x - std::floor(x / y) * y
                                       : std::pow(x, y);
  if (!a.IsInteger() || !b.IsInteger() || sign == "/" || (sign == "**" && y < 0)) return result;
  if (std::max({std::abs(x), std::abs(y), std::abs(result)}) > 0x1p53)
    FailInvalid("it computes with a whole number over the limit of 2^53");
  return static_cast<int64_t>(result);
}

}  // namespace

bool IsLess(const Value& a, const Value& b) {
  if (a.IfText() != nullptr) return a.Text() < b.Text();
  if (a.IfList() != nullptr && b.IfList() != nullptr)
    return std::ranges::lexicographical_compare(*a.IfList(), *b.IfList(), IsLess);
  return a.Number() < b.Number();
}

Value Operate(std::string_view sign, const Value& a, const Value& b) {
  if (sign == "==" || sign == "!=") return (a == b) == (sign == "==");
  if (sign == "<" || sign == ">=") return IsLess(a, b) == (sign == "<");
  if (sign == ">" || sign == "<=") return IsLess(b, a) == (sign == ">");
  if (sign == "in" || sign == "not in") return Contains(b, a) == (sign == "in");
  if (sign == "~") return ToText(a) + ToText(b);
  if (sign == "+" && a.IfText() != nullptr) return a.Text() + b.Text();
  if (sign == "+" && a.IfList() != nullptr) {
    if (b.IfList() == nullptr) b.FailAs("a list");
    List items = *a.IfList();
    items.insert(items.end(), b.IfList()->begin(), b.IfList()->end());
    return {items, a.sequence()};
  }
  if (sign == "*" && a.IsNumber() != b.IsNumber())
    return a.IsNumber() ? Repeated(b, a.Integer()) : Repeated(a, b.Integer());
  if (sign == "%" && a.IfText() != nullptr) FailInvalid("Muster's Jinja can't format text with %");
  return Arithmetic(sign, a, b);
}

Value ItemOf(const Value& x, const Value& key) {
  if (x.IsUndefined()) x.FailAs("");
  if (!key.IsInteger() || (x.IfList() == nullptr && x.IfText() == nullptr)) return x.Member(key);
  const int64_t place = key.Integer() + (key.Integer() < 0 ? x.Length() : 0);
  if (place < 0 || place >= x.Length())
    return Value::Undefined{std::format("item {}", key.Integer())};
  return x.IfList() != nullptr ? (*x.IfList())[place] : SliceOf(x, place, place + 1, nullptr);
}

Value SliceOf(const Value& x, const Value& start, const Value& stop, const Value& step) {
  if (x.IfList() == nullptr && x.IfText() == nullptr) x.FailAs("text or a list");
  const int64_t size = x.Length();
  const int64_t stride = step.IsNone() ? 1 : std::clamp(step.Integer(), -size - 1, size + 1);
  if (stride == 0) FailInvalid("a slice has a step of 0");
  const int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool at_low_end) {
    if (given.IsNone()) return at_low_end ? low : size + low;
    return std::clamp(given.Integer() + (given.Integer() < 0 ? size : 0), low, size + low);
  };
  std::vector<size_t> offsets = {0};
  for (size_t next = 0; x.IfText() != nullptr && next < x.Text().size(); offsets.push_back(next))
    NextCharacter(x.Text(), next);
  List items;
  std::string text;
  const int64_t end = bound(stop, stride < 0);
  for (int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (x.IfList() != nullptr) {
      items.push_back((*x.IfList())[i]);
    } else if (i + 1 < std::ssize(offsets)) {
      text.append(x.Text(), offsets[i], offsets[i + 1] - offsets[i]);
    }
  }
  return x.IfList() != nullptr ? Value(items, x.sequence()) : Value(text);
}

}  // namespace muster::jinja
