#include <algorithm>

#include "common/base/hash.h"
#include "worker/trainer/data/selection.h"

namespace muster {
namespace {

// Examples are compared only if one of these bands of their signatures is equal. At a similarity
// of 0.8 that misses about one pair in 4,000.
constexpr size_t kBands = 16;
// Within a band's bucket; it keeps the time linear when thousands of rows share a template.
constexpr size_t kMostComparisons = 16;

// In each set of examples with one key, drops those that are `alike` a held-out or an earlier one.
void DropAlike(const ExampleStore& store, std::vector<Fate>& fates, bool within_training,
               const std::function<uint64_t(ExampleId)>& key_of,
               const std::function<bool(ExampleId, ExampleId)>& alike) {
  std::vector<KeyedExample> examples;
  examples.reserve(fates.size());
  store.Scan([&](ExampleId id, const ExampleRecord&) {
    if (fates[id] == Fate::kTrain || IsHeldOut(fates[id])) examples.push_back({key_of(id), id});
  });
  std::vector<ExampleId> kept;
  int64_t compared = 0;
  ForEachRun(examples, [&](std::span<KeyedExample> run) {
    if (run.size() == 1) return;
    kept.clear();
    for (const KeyedExample& member : run) {
      if (IsHeldOut(fates[member.id]) && kept.size() < kMostComparisons)
        kept.push_back(ExampleId{member.id});
    }
    const size_t held_out = kept.size();
    for (const KeyedExample& member : run) {
      const ExampleId id = member.id;
      if (fates[id] != Fate::kTrain) continue;
      const auto twin =
          std::ranges::find_if(kept, [&](ExampleId other) { return alike(id, other); });
      if (twin != kept.end()) {
        fates[id] = IsHeldOut(fates[*twin]) ? Fate::kHeldOutElsewhere : Fate::kDuplicate;
      } else if (within_training) {
        if (kept.size() == held_out + kMostComparisons) kept.erase(kept.end() - kMostComparisons);
        kept.push_back(id);
      }
      if (++compared % 4096 == 0) store.ReleasePages();
    }
  });
}

}  // namespace

void DropDuplicates(const DataSettings& data, const ExampleStore& store, std::vector<Fate>& fates) {
  DropAlike(
      store, fates, data.deduplicate != Deduplication::kNone,
      [&](ExampleId id) { return store.Record(id).hash; },
      [](ExampleId, ExampleId) { return true; });
  if (data.deduplicate != Deduplication::kNear) return;
  // Both sides must be alike: questions on one passage are not duplicates.
  const auto alike = [&](ExampleId a, ExampleId b) {
    const Signature& first = store.SignatureOf(a);
    const Signature& second = store.SignatureOf(b);
    return std::min(Similarity(first.source, second.source),
                    Similarity(first.target, second.target)) >= data.similarity;
  };
  for (size_t band = 0; band < kBands; ++band) {
    const auto key_of = [&](ExampleId id) {
      const auto& [source, target] = store.SignatureOf(id);
      return HashWords(
          {source[3 * band], source[3 * band + 1], source[3 * band + 2], target[band]});
    };
    DropAlike(store, fates, /*within_training=*/true, key_of, alike);
  }
}

}  // namespace muster
