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

}  // namespace muster
