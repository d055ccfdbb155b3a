// Jinja's filters and tests.
#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/jinja/builtins.h"

namespace muster::jinja {
namespace {

using Filter = Value (*)(const Value& x, const Arguments& given);

Value Method(const Value& x, const std::string& name, const Arguments& given = {}) {
  const std::optional<Value> result = CallMethod(x, name, given);
  if (!result) x.FailAs("a mapping");
  return *result;
}

Value Generated(List items) { return {std::move(items), Value::Sequence::kGenerator}; }

// An attribute may be a path, such as "function.name". With none, it is the item itself.
Value AttributeOf(Value item, const Value& path) {
  if (path.IfText() == nullptr) return path.IsInteger() ? ItemOf(item, path) : item;
  if (path.Text().empty()) return ItemOf(item, path);
  for (const std::string& part : Split(path.Text(), ".")) {
    int64_t number = 0;
    item = ItemOf(item, absl::SimpleAtoi(part, &number) ? Value(number) : Value(part));
  }
  return item;
}

Value KeyOf(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = AttributeOf(item, path);
  return key.IfText() != nullptr && !case_sensitive.IsTrue() ? Method(key, "lower") : key;
}

List Sorted(const List& items, const Value& path, const Value& case_sensitive,
            const Value& reverse) {
  Members keyed;
  for (const Value& item : items) keyed.emplace_back(KeyOf(item, path, case_sensitive), item);
  std::ranges::stable_sort(
      keyed,
      [&](const Value& a, const Value& b) {
        return reverse.IsTrue() ? IsLess(b, a) : IsLess(a, b);
      },
      &Members::value_type::first);
  List sorted;
  for (const auto& [key, item] : keyed) sorted.push_back(item);
  return sorted;
}

template <bool kKeeps, bool kByAttribute>
Value Select(const Value& x, const Arguments& given) {
  const Arguments test = given.After(kByAttribute ? 1 : 0);
  List kept;
  for (const Value& item : x.IsTrue() ? x.Items() : List()) {
    const Value tested = kByAttribute ? AttributeOf(item, given.Get(0, "")) : item;
    const bool passes = test.positional.empty()
                            ? tested.IsTrue()
                            : PassesTest(test.positional[0].Text(), tested, test.After(1));
    if (passes == kKeeps) kept.push_back(item);
  }
  return Generated(kept);
}

Value Map(const Value& x, const Arguments& given) {
  List mapped;
  double weight = 0;
  for (const Value& item : x.IsTrue() ? x.Items() : List()) {
    const bool filters = !given.positional.empty();
    const Value one = filters ? ApplyFilter(given.positional[0].Text(), item, given.After(1))
                              : AttributeOf(item, given.Get(0, "attribute"));
    mapped.push_back(one.IsUndefined() && !filters ? given.Get(0, "default", one) : one);
    RequireWeight(weight += static_cast<double>(one.weight()));
  }
  return Generated(mapped);
}

Value Unique(const Value& x, const Arguments& given) {
  std::set<std::string> seen;
  List kept;
  for (const Value& item : x.Items()) {
    const Value key = KeyOf(item, given.Get(1, "attribute"), given.Get(0, "case_sensitive"));
    if (seen.insert(ToText(List{key})).second) kept.push_back(item);
  }
  return Generated(kept);
}

Value JoinItems(const Value& x, const Arguments& given) {
  List texts;
  for (const Value& item : x.Items())
    texts.emplace_back(ToText(AttributeOf(item, given.Get(1, "attribute"))));
  return Method(ToText(given.Get(0, "d")), "join", {{texts}});
}

Value Indent(const Value& x, const Arguments& given) {
  const Value width = given.Get(0, "width", int64_t{4});
  const std::string margin = (width.IsInteger() ? Operate("*", " ", width) : width).Text();
  const List lines = Method(x.Text(), "split", {{"\n"}}).Items();
  std::string text;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    const bool indents =
        first ? given.Get(1, "first").IsTrue() : line.IsTrue() || given.Get(2, "blank").IsTrue();
    text += (first ? "" : "\n") + (indents ? margin : "") + line.Text();
    RequireWeight(static_cast<double>(text.size()));
  }
  return text;
}

std::optional<double> NumberIn(const Value& x) {
  if (x.IsUndefined()) x.FailAs("");
  double number = 0;
  if (x.IsNumber()) return x.Number();
  return x.IfText() != nullptr && absl::SimpleAtod(x.Text(), &number) ? std::optional(number)
                                                                      : std::nullopt;
}

Value Default(const Value& x, const Arguments& given) {
  const bool lacks = x.IsUndefined() || (given.Get(1, "boolean").IsTrue() && !x.IsTrue());
  return lacks ? given.Get(0, "default_value", "") : x;
}

template <bool kMost>
Value Extreme(const Value& x, const Arguments& given) {
  return ItemOf(Sorted(x.Items(), given.Get(1, "attribute"), given.Get(0, "case_sensitive"), kMost),
                int64_t{0});
}

const std::map<std::string, Filter>& Filters() {
  using V = const Value&;
  using A = const Arguments&;
  static const std::map<std::string, Filter> kFilters = {
      {"abs", [](V x, A) { return x.Number() < 0 ? Operate("-", int64_t{0}, x) : x; }},
      {"capitalize", [](V x, A) { return Method(ToText(x), "capitalize"); }},
      {"count", [](V x, A) { return Value(x.Length()); }},
      {"d", Default},
      {"default", Default},
      {"dictsort",
       [](V x, A given) {
         return Value(Sorted(Method(x, "items").Items(),
                             int64_t{given.Get(1, "by") == Value("value") ? 1 : 0},
                             given.Get(0, "case_sensitive"), given.Get(2, "reverse")));
       }},
      {"first", [](V x, A) { return ItemOf(x.Items(), int64_t{0}); }},
      {"float",
       [](V x, A given) {
         const std::optional<double> number = NumberIn(x);
         return number ? Value(*number) : given.Get(0, "default", 0.0);
       }},
      {"indent", Indent},
      {"int",
       [](V x, A given) {
         const double number = NumberIn(x).value_or(NAN);
         return std::abs(number) <= 0x1p53 ? Value(static_cast<int64_t>(number))
                                           : given.Get(0, "default", int64_t{0});
       }},
      {"items",
       [](V x, A) { return Generated(x.IsUndefined() ? List() : Method(x, "items").Items()); }},
      {"join", JoinItems},
      {"last", [](V x, A) { return ItemOf(x.Items(), int64_t{-1}); }},
      {"length", [](V x, A) { return Value(x.Length()); }},
      {"list", [](V x, A) { return Value(x.Items()); }},
      {"lower", [](V x, A) { return Method(ToText(x), "lower"); }},
      {"map", Map},
      {"max", Extreme<true>},
      {"min", Extreme<false>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace",
       [](V x, A given) {
         return Method(ToText(x), "replace",
                       {{ToText(given.Get(0, "old")), ToText(given.Get(1, "new")),
                         given.Get(2, "count", int64_t{-1})}});
       }},
      {"reverse",
       [](V x, A) {
         return SliceOf(x.IfText() != nullptr ? x : x.Items(), nullptr, nullptr, int64_t{-1});
       }},
      {"safe", [](V x, A) { return Value(ToText(x)); }},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort",
       [](V x, A given) {
         return Value(Sorted(x.Items(), given.Get(2, "attribute"), given.Get(1, "case_sensitive"),
                             given.Get(0, "reverse")));
       }},
      {"string", [](V x, A) { return Value(ToText(x)); }},
      {"title", [](V x, A) { return Method(ToText(x), "title"); }},
      {"tojson", [](V x, A given) { return Value(ToJson(x, given)); }},
      {"trim", [](V x, A given) { return Method(ToText(x), "strip", given); }},
      {"unique", Unique},
      {"upper", [](V x, A) { return Method(ToText(x), "upper"); }}};
  return kFilters;
}

}  // namespace

Value ApplyFilter(const std::string& name, const Value& x, const Arguments& arguments) {
  const auto found = Filters().find(name);
  if (found == Filters().end()) FailInvalid("Muster's Jinja has no filter {}", Quoted(name));
  return found->second(x, arguments);
}

bool PassesTest(const std::string& name, const Value& x, const Arguments& arguments) {
  static const std::map<std::string, const char*> kSigns = {
      {"eq", "=="}, {"equalto", "=="}, {"==", "=="},      {"ne", "!="},
      {"!=", "!="}, {"lt", "<"},       {"lessthan", "<"}, {"<", "<"},
      {"le", "<="}, {"<=", "<="},      {"gt", ">"},       {"greaterthan", ">"},
      {">", ">"},   {"ge", ">="},      {">=", ">="},      {"in", "in"}};
  const Value other = arguments.Get(0, "");
  if (kSigns.contains(name)) return Operate(kSigns.at(name), x, other).IsTrue();
  if (name == "defined" || name == "undefined") return x.IsUndefined() == (name == "undefined");
  if (name == "true" || name == "false") return x.IsBool() && x.IsTrue() == (name == "true");
  if (name == "none") return x.IsNone();
  if (name == "boolean") return x.IsBool();
  if (name == "integer") return x.IsInteger() && !x.IsBool();
  if (name == "float") return x.IsNumber() && !x.IsInteger();
  if (name == "number") return x.IsNumber();
  if (name == "string") return x.IfText() != nullptr;
  if (name == "mapping") return x.IfDict() != nullptr;
  if (name == "callable") return x.IfFunction() != nullptr;
  if (name == "sameas") return x == other && x.IsBool() == other.IsBool();
  if (name == "even" || name == "odd") return (x.Integer() % 2 == 0) == (name == "even");
  if (name == "divisibleby") return !Operate("%", x, other).IsTrue();
  if (name != "iterable" && name != "sequence")
    FailInvalid("Muster's Jinja has no test {}", Quoted(name));
  if (x.IfList() != nullptr)
    return name == "iterable" || x.sequence() != Value::Sequence::kGenerator;
  return x.IfText() != nullptr || x.IfDict() != nullptr || x.IsUndefined();
}

}  // namespace muster::jinja
