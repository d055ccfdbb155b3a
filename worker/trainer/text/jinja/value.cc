#include "worker/trainer/text/jinja/value.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"

namespace muster::jinja {
namespace {

// An item takes about as much memory as this many bytes of text.
constexpr size_t kItemWeight = sizeof(Value);

}  // namespace

void RequireWeight(double weight) {
  if (weight > kMaxWeight) FailInvalid("it makes a value over the limit of 64 MiB");
}

Value::Value(std::string text) : weight_(text.size() + 1) {
  RequireWeight(static_cast<double>(weight_));
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items, Sequence kind) : sequence_(kind) {
  for (const Value& item : items) Hold(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Members members) {
  for (const auto& [key, value] : members) {
    Hold(key);
    Hold(value);
  }
  data_ = std::make_shared<const Members>(std::move(members));
}

void Value::Hold(const Value& part) {
  weight_ += part.weight_ + kItemWeight;
  depth_ = std::max(depth_, part.depth_ + 1);
  RequireWeight(static_cast<double>(weight_));
  if (depth_ > kMaxDepth) FailInvalid("it nests values past the limit of {} levels", kMaxDepth);
}

Value Value::FromJson(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    List items;
    for (const Json& item : json) items.push_back(FromJson(item));
    return items;
  }
  if (!json.is_object()) return nullptr;
  Members members;
  for (const auto& [key, value] : json.items()) members.emplace_back(key, FromJson(value));
  return members;
}

Namespace* Value::IfNamespace() const {
  Namespace* const* held = std::get_if<Namespace*>(&data_);
  return held == nullptr ? nullptr : *held;
}

void Value::FailAs(std::string_view wanted) const {
  if (IsUndefined()) FailInvalid("{} is undefined", Quoted(std::get<Undefined>(data_).name));
  constexpr std::array kNames = {"",     "none",   "a boolean", "a whole number", "a number",
                                 "text", "a list", "a mapping", "a namespace",    "a function"};
  FailInvalid("it needs {}, and has {}", wanted, kNames.at(data_.index()));
}

int64_t Value::Integer() const {
  if (!IsInteger()) FailAs("a whole number");
  return IsBool() ? static_cast<int64_t>(std::get<bool>(data_)) : std::get<int64_t>(data_);
}

double Value::Number() const {
  if (!IsNumber()) FailAs("a number");
  return IsInteger() ? static_cast<double>(Integer()) : std::get<double>(data_);
}

const std::string& Value::Text() const {
  if (IfText() == nullptr) FailAs("text");
  return *IfText();
}

bool Value::IsTrue() const {
  if (IsUndefined() || IsNone()) return false;
  if (IsNumber()) return Number() != 0;
  if (IfText() != nullptr) return !IfText()->empty();
  if (IfList() != nullptr) return !IfList()->empty() || sequence_ == Sequence::kGenerator;
  return IfDict() == nullptr || !IfDict()->empty();
}

List Value::Items() const {
  if (IfList() != nullptr) return *IfList();
  List items;
  if (const Members* members = IfDict()) {
    for (const auto& [key, value] : *members) items.push_back(key);
  } else if (const std::string* text = IfText()) {
    RequireWeight(static_cast<double>(text->size() * kItemWeight));
    for (size_t start = 0, next = 0; start < text->size(); start = next) {
      NextCharacter(*text, next);
      items.emplace_back(text->substr(start, next - start));
    }
  } else if (!IsUndefined()) {
    FailAs("something to loop over");
  }
  return items;
}

int64_t Value::Length() const {
  if (IfText() != nullptr) return CountCharacters(*IfText());
  if (IfList() != nullptr) return std::ssize(*IfList());
  if (IfDict() != nullptr) return std::ssize(*IfDict());
  if (!IsUndefined()) FailAs("something with a length");
  return 0;
}

Value Value::Member(const Value& key) const {
  if (const Members* members = IfDict()) {
    const auto found = std::ranges::find(*members, key, &Members::value_type::first);
    if (found != members->end()) return found->second;
  }
  const std::string name = key.IfText() == nullptr ? "an item" : key.Text().substr(0, 100);
  if (const Namespace* fields = IfNamespace(); fields != nullptr && fields->contains(name))
    return fields->at(name);
  return Undefined{name};
}

bool operator==(const Value& a, const Value& b) {
  if (a.IsInteger() && b.IsInteger()) return a.Integer() == b.Integer();
  if (a.IsNumber() && b.IsNumber()) return a.Number() == b.Number();
  if (a.data_.index() != b.data_.index()) return false;
  if (a.IfText() != nullptr) return a.Text() == b.Text();
  if (a.IfList() != nullptr) return a.sequence_ == b.sequence_ && *a.IfList() == *b.IfList();
  if (a.IfDict() != nullptr) {
    return a.IfDict() == b.IfDict() ||
           (a.Length() == b.Length() && std::ranges::all_of(*a.IfDict(), [&](const auto& member) {
              return b.Member(member.first) == member.second;
            }));
  }
  return a.IfNamespace() == b.IfNamespace() && a.IfFunction() == b.IfFunction();
}

Value Arguments::Get(size_t place, std::string_view name, const Value& fallback) const {
  if (place < positional.size()) return positional[place];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return fallback;
}

Arguments Arguments::After(size_t count) const {
  const auto skipped = static_cast<int64_t>(std::min(count, positional.size()));
  return {{positional.begin() + skipped, positional.end()}, named};
}

}  // namespace muster::jinja
