#include "worker/trainer/data/sentences.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace muster {
namespace {

// More outputs than these are alike only if they are a label.
constexpr size_t kMostParaphrases = 8;
constexpr size_t kMostLanguages = 300;
constexpr uint32_t kShortestSentenceBytes = 20;

// The examples that have one text.
struct Sharers {
  std::vector<ExampleId> ids;
  bool translated = false;  // It is on both sides, or in a pair whose languages are known.
  bool is_input = false;
};

bool IsSentence(const ExampleStore& store, std::span<const ExampleId> as_output,
                const Sharers& all) {
  if (std::ranges::any_of(as_output, [&](ExampleId id) { return !store.DirectionOf(id).empty(); }))
    return true;
  if (as_output.size() > kMostLanguages) return false;
  if (all.is_input) return true;
  std::set<std::string_view> languages;
  for (const ExampleId id : as_output) languages.insert(store.Language(id));
  if (languages.size() == as_output.size() && languages.size() > 1) return true;
  return as_output.size() <= kMostParaphrases &&
         store.Record(as_output[0]).target_bytes >= kShortestSentenceBytes;
}

// Visits each sentence that the chosen examples have more than once.
void ForEachSentence(const ExampleStore& store,
                     const std::function<bool(ExampleId, const ExampleRecord&)>& chosen,
                     const std::function<void(const Sharers&)>& visit) {
  std::vector<KeyedExample> sides;  // An output has the complement of its example's id.
  sides.reserve(2 * static_cast<size_t>(store.size()));
  store.Scan([&](ExampleId id, const ExampleRecord& record) {
    if (!chosen(id, record)) return;
    if (record.source_hash != 0) sides.push_back({record.source_hash, id});
    if (record.target_hash != 0) sides.push_back({record.target_hash, ~id});
  });
  int64_t visited = 0;
  ForEachRun(sides, [&](std::span<KeyedExample> run) {
    if (run.size() == 1) return;
    Sharers all;
    std::vector<ExampleId> as_output;
    for (const KeyedExample& side : run)
      (side.id < 0 ? as_output : all.ids).push_back(side.id < 0 ? ~side.id : side.id);
    all.is_input = !all.ids.empty();
    if (!as_output.empty() && IsSentence(store, as_output, all)) {
      all.translated = all.is_input;
      all.ids.insert(all.ids.end(), as_output.begin(), as_output.end());
    }
    if (all.ids.empty()) return;
    all.translated |= !store.DirectionOf(all.ids[0]).empty();
    visit(all);
    if (++visited % 4096 == 0) store.ReleasePages();
  });
}

}  // namespace

std::vector<uint64_t> LinkedGroups(const ExampleStore& store, const std::vector<Fate>& fates) {
  std::vector<ExampleId> parents(fates.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root_of = [&](ExampleId id) {
    while (parents[id] != id) id = parents[id] = parents[parents[id]];
    return id;
  };
  ForEachSentence(
      store,
      [&](ExampleId id, const ExampleRecord& record) {
        return fates[id] == Fate::kTrain && !record.Is(ExampleRecord::kGrouped);
      },
      [&](const Sharers& sharers) {
        for (const ExampleId id : sharers.ids) parents[root_of(id)] = root_of(sharers.ids[0]);
      });
  std::vector<uint64_t> groups(fates.size(), UINT64_MAX);
  store.Scan([&](ExampleId id, const ExampleRecord& record) {
    groups[root_of(id)] = std::min(groups[root_of(id)], record.group);
  });
  for (ExampleId id = 0; id < std::ssize(groups); ++id) groups[id] = groups[root_of(id)];
  return groups;
}

void DropTranslationsOfHeldOut(const ExampleStore& store, ExampleId count,
                               std::vector<Fate>& fates) {
  ForEachSentence(
      store, [&](ExampleId id, const ExampleRecord&) { return id < count; },
      [&](const Sharers& sharers) {
        if (!sharers.translated ||
            std::ranges::none_of(sharers.ids, [&](ExampleId id) { return IsHeldOut(fates[id]); }))
          return;
        for (const ExampleId id : sharers.ids) {
          if (fates[id] == Fate::kTrain) fates[id] = Fate::kHeldOutElsewhere;
        }
      });
}

SentenceOverlap OverlapWithTraining(const ExampleStore& store, const std::vector<Fate>& fates,
                                    Fate part) {
  std::set<uint64_t> wanted;
  store.Scan([&](ExampleId id, const ExampleRecord& record) {
    if (fates[id] == part) wanted.insert({record.source_hash, record.target_hash});
  });
  wanted.erase(0);
  SentenceOverlap overlap{.sentences = std::ssize(wanted)};
  const auto has = [&](const Sharers& sharers, Fate fate) {
    return std::ranges::any_of(sharers.ids, [&](ExampleId id) { return fates[id] == fate; });
  };
  ForEachSentence(
      store,
      [&](ExampleId id, const ExampleRecord& record) {
        return (fates[id] == part || fates[id] == Fate::kTrain) &&
               (wanted.contains(record.source_hash) || wanted.contains(record.target_hash));
      },
      [&](const Sharers& sharers) {
        if (has(sharers, part) && has(sharers, Fate::kTrain)) ++overlap.in_training;
      });
  return overlap;
}

}  // namespace muster
