// Builds a JSON object of any size. It needs no library of ours, so the Arrow module can use it.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace muster {

using JsonMembers = std::vector<std::pair<std::string, nlohmann::ordered_json>>;

// What `object[key] = value` for each member gives: a repeated key keeps its first place and its
// last value. That loop would take quadratic time, since each assignment reads all earlier keys.
inline nlohmann::ordered_json ObjectOf(JsonMembers members) {
  auto object = nlohmann::ordered_json::object();
  auto& fields = object.get_ref<nlohmann::ordered_json::object_t&>();
  fields.reserve(members.size());  // So that `values` can point into it.
  std::map<std::string_view, nlohmann::ordered_json*> values;
  for (auto& [key, value] : members) {
    const auto [place, added] = values.try_emplace(key);
    if (added) place->second = &fields.emplace_back(key, nullptr).second;
    *place->second = std::move(value);
  }
  return object;
}

// Puts a value together from a parser's events. Those that return a bool always succeed.
class JsonAssembly {
 public:
  // How many arrays and objects are open.
  size_t depth() const { return open_.size() - 1; }

  bool Open() {
    open_.emplace_back();
    return true;
  }
  bool Key(std::string_view name) {
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }
  bool Add(nlohmann::ordered_json value) {
    auto& [items, members] = open_.back();
    (members.empty() ? items.emplace_back() : members.back().second) = std::move(value);
    return true;
  }
  bool CloseArray() { return Add(Close().items); }
  bool CloseObject() { return Add(ObjectOf(Close().members)); }
  nlohmann::ordered_json Finish() { return std::move(Close().items.at(0)); }

 private:
  struct Container {
    nlohmann::ordered_json::array_t items;
    JsonMembers members;  // An object's key comes before its value, so only an array has none.
  };

  Container Close() {
    Container closed = std::move(open_.back());
    open_.pop_back();
    return closed;
  }

  std::vector<Container> open_ = {Container()};  // The outermost holds the result.
};

}  // namespace muster
