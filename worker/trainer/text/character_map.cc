#include "worker/trainer/text/character_map.h"

#include <sentencepiece_model.pb.h>
#include <sentencepiece_processor.h>

#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "common/base/error.h"

namespace muster {
namespace {

// SentencePiece has room for this many rules that match at one place in a text.
constexpr int kMaxNestedRules = 32;
// A rule multiplies the size of a text by its length. The longest of NFKC's has 33 bytes.
constexpr size_t kMaxReplacementBytes = 1024;

// A unit of a darts-clone double array. Its children are at (its place ^ offset) ^ their byte.
struct TrieUnit {
  uint32_t bits = 0;

  uint32_t label() const { return bits & 0x8000'00ff; }
  uint32_t offset() const { return (bits >> 10) << ((bits & 0x200) >> 6); }
  bool ends_rule() const { return (bits & 0x100) != 0; }
  uint32_t value() const { return bits & 0x7fff'ffff; }
};

// A map is the trie's size in bytes, the trie, and the replacements that its values point into.
bool IsSoundCharacterMap(std::string_view map) {
  if (map.empty()) return true;
  uint32_t trie_bytes = 0;
  if (map.size() < sizeof trie_bytes) return false;
  std::memcpy(&trie_bytes, map.data(), sizeof trie_bytes);
  map.remove_prefix(sizeof trie_bytes);
  if (trie_bytes < sizeof(TrieUnit) || trie_bytes > map.size()) return false;
  std::vector<TrieUnit> units(trie_bytes / sizeof(TrieUnit));
  std::memcpy(units.data(), map.data(), units.size() * sizeof(TrieUnit));
  const std::string_view replacements = map.substr(trie_bytes);
  const auto is_replacement = [&](size_t start) {
    return start < replacements.size() &&
           replacements.substr(start, kMaxReplacementBytes + 1).find('\0') !=
               std::string_view::npos;
  };

  // Paths may join, or in a damaged map loop, so a node is visited again only after more rules.
  std::vector<int> most_rules(units.size(), -1);
  for (std::vector pending = {std::pair(units[0].offset(), 0)}; !pending.empty();) {
    const auto [base, rules] = pending.back();
    pending.pop_back();
    if ((base | 0xff) >= units.size() || rules > kMaxNestedRules) return false;
    if (rules <= most_rules[base]) continue;
    most_rules[base] = rules;
    for (uint32_t byte = 0; byte <= 0xff; ++byte) {
      const TrieUnit unit = units[base ^ byte];
      if (unit.label() != byte) continue;
      const uint32_t next = base ^ byte ^ unit.offset();
      if (unit.ends_rule() && (next >= units.size() || !is_replacement(units[next].value())))
        return false;
      pending.emplace_back(next, rules + (unit.ends_rule() ? 1 : 0));
    }
  }
  return true;
}

[[noreturn]] void FailDamagedMap() {
  FailInvalid("the tokenizer's normalisation rules are damaged; download it again");
}

}  // namespace

void RequireSoundCharacterMap(std::string_view map) {
  if (!IsSoundCharacterMap(map)) FailDamagedMap();
}

// SentencePiece exposes its normaliser only as part of a model, so it gets a model of two pieces.
std::function<std::string(std::string_view)> CompileCharacterMap(const std::string& map) {
  RequireSoundCharacterMap(map);
  sentencepiece::ModelProto model;
  model.add_pieces()->set_piece("a");
  auto* unknown = model.add_pieces();
  unknown->set_piece("<unk>");
  unknown->set_type(sentencepiece::ModelProto::SentencePiece::UNKNOWN);
  auto* rules = model.mutable_normalizer_spec();
  rules->set_precompiled_charsmap(map);
  rules->set_add_dummy_prefix(false);
  rules->set_remove_extra_whitespaces(false);
  rules->set_escape_whitespaces(false);
  const auto processor = std::make_shared<sentencepiece::SentencePieceProcessor>();
  if (!processor->Load(model).ok()) FailDamagedMap();
  return [processor](std::string_view text) { return processor->Normalize(text); };
}

}  // namespace muster
