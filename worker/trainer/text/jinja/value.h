// Python's values, as far as a template can tell. Only a namespace ever changes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "common/base/json.h"

namespace muster::jinja {

// The most bytes, or items, in a value with all that it holds.
inline constexpr size_t kMaxWeight = size_t{64} << 20;
inline constexpr int kMaxDepth = 200;

class Value;
struct Arguments;
using List = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;
using Namespace = std::map<std::string, Value>;
using Function = std::function<Value(const Arguments&)>;

class Value {
 public:
  // They differ only in how they print, and a generator is true even if it is empty.
  enum class Sequence : uint8_t { kList, kTuple, kGenerator };
  struct Undefined {
    std::string name;
  };

  // Conversions are implicit so that builtins can return what they compute.
  // NOLINTBEGIN(google-explicit-constructor)
  Value(Undefined undefined = {}) : data_(std::move(undefined)) {}
  Value(std::nullptr_t) : data_(nullptr) {}
  Value(bool flag) : data_(flag) {}
  Value(int64_t number) : data_(number) {}
  Value(double number) : data_(number) {}
  Value(std::string text);
  Value(const char* text) : Value(std::string(text)) {}
  Value(List items, Sequence kind = Sequence::kList);
  Value(Members members);
  Value(Namespace* fields) : data_(fields) {}
  Value(Function function) : data_(std::make_shared<const Function>(std::move(function))) {}
  // NOLINTEND(google-explicit-constructor)
  static Value FromJson(const Json& json);

  bool IsUndefined() const { return std::holds_alternative<Undefined>(data_); }
  bool IsNone() const { return std::holds_alternative<std::nullptr_t>(data_); }
  bool IsBool() const { return std::holds_alternative<bool>(data_); }
  bool IsInteger() const { return std::holds_alternative<int64_t>(data_) || IsBool(); }
  bool IsNumber() const { return std::holds_alternative<double>(data_) || IsInteger(); }
  // Each of these is null unless the value is of its type.
  const std::string* IfText() const { return Shared<std::string>(); }
  const List* IfList() const { return Shared<List>(); }
  const Members* IfDict() const { return Shared<Members>(); }
  const Function* IfFunction() const { return Shared<Function>(); }
  Namespace* IfNamespace() const;

  // These fail unless it is of their type.
  int64_t Integer() const;
  double Number() const;
  const std::string& Text() const;
  [[noreturn]] void FailAs(std::string_view wanted) const;

  bool IsTrue() const;
  // What a loop over it goes through: items, keys or characters.
  List Items() const;
  int64_t Length() const;
  // A dict's member or a namespace's field. Undefined if there is none.
  Value Member(const Value& key) const;

  Sequence sequence() const { return sequence_; }
  size_t weight() const { return weight_; }

  friend bool operator==(const Value& a, const Value& b);

 private:
  template <typename T>
  const T* Shared() const {
    const auto* held = std::get_if<std::shared_ptr<const T>>(&data_);
    return held == nullptr ? nullptr : held->get();
  }
  void Hold(const Value& part);

  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const std::string>,
               std::shared_ptr<const List>, std::shared_ptr<const Members>, Namespace*,
               std::shared_ptr<const Function>>
      data_;
  Sequence sequence_ = Sequence::kList;
  int depth_ = 0;
  size_t weight_ = 1;
};

struct Arguments {
  List positional;
  std::vector<std::pair<std::string, Value>> named;

  // By its place or by its name.
  Value Get(size_t place, std::string_view name, const Value& fallback = {}) const;
  // Without the first few of the positional ones.
  Arguments After(size_t count) const;
};

// Fails if a value of this weight would be too large, before it is made.
void RequireWeight(double weight);

}  // namespace muster::jinja
