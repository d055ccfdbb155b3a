#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <string_view>

namespace muster {

// Finds every key that a text starts with. It is a trie, so each byte costs one lookup.
class PrefixIndex {
 public:
  void Add(std::string_view key, int32_t id) {
    int32_t number = 0;
    Node* node = nullptr;
    for (const char byte : key) {
      const auto next = static_cast<int32_t>(nodes_.size() + 1);
      node = &nodes_.try_emplace(Edge(number, byte), Node{next}).first->second;
      number = node->number;
    }
    if (node != nullptr) node->id = id;
  }

  // Shortest first.
  template <typename Visit>
  void ForEachMatch(std::string_view text, const Visit& visit) const {
    int32_t number = 0;
    for (size_t length = 1; length <= text.size(); ++length) {
      const auto found = nodes_.find(Edge(number, text[length - 1]));
      if (found == nodes_.end()) return;
      if (found->second.id != kOnlyPrefix) visit(length, found->second.id);
      number = found->second.number;
    }
  }

 private:
  static constexpr int32_t kOnlyPrefix = -1;
  struct Node {
    int32_t number = 0;  // The root's is 0.
    int32_t id = kOnlyPrefix;
  };

  static int64_t Edge(int64_t parent, char byte) {
    return parent << 8 | static_cast<uint8_t>(byte);
  }

  absl::flat_hash_map<int64_t, Node> nodes_;  // By the edge that leads to each.
};

}  // namespace muster
