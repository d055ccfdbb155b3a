#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// A Python pickle, read as data. A call is recorded and never made, so no file can run code.
// Every failure throws kInvalid with the cause alone.
class Pickle {
 public:
  enum class Kind : uint8_t {
    kOther,     // None, a float, or an integer too large to matter.
    kInteger,   // Also True and False.
    kString,    // Also bytes.
    kSequence,  // A tuple or a list.
    kDictionary,
    kGlobal,      // `text` is "module.name".
    kCall,        // `items` is the callable and the arguments' tuple.
    kPersistent,  // `items` is the id.
  };

  struct Value {
    Kind kind = Kind::kOther;
    int64_t integer = 0;
    std::string text;
    std::vector<size_t> items;
    std::vector<size_t>
        entries;  // Keys and values in turn, set on a dictionary or a call's result.
  };

  // Takes one pickle off the front of `bytes`.
  explicit Pickle(std::string_view& bytes);

  const Value& root() const { return values_[root_]; }
  const Value& at(size_t id) const { return values_[id]; }
  // One of a value's items, which must exist and be of this kind.
  const Value& Item(const Value& value, size_t index, Kind kind) const;
  // Every global that the pickle names.
  std::vector<std::string> Globals() const;

 private:
  // Values refer to each other by index, so neither depth nor cycles cause recursion.
  std::vector<Value> values_;
  size_t root_ = 0;
};

}  // namespace muster
