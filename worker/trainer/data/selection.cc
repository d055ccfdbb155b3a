#include "worker/trainer/data/selection.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "worker/trainer/data/sentences.h"

namespace muster {
namespace {

void KeepLanguages(const DataSettings& data, const ExampleStore& store, std::vector<Fate>& fates) {
  const std::vector<std::string>& wanted = data.languages;
  if (wanted.empty()) return;
  std::set<std::string> present;
  store.Scan([&](ExampleId id, const ExampleRecord&) {
    if (std::ranges::count(
            wanted, *present.insert(Normalized(store.Language(id), UnicodeForm::kFolded)).first) ==
        0)
      fates[id] = Fate::kOtherLanguage;
  });
  present.erase("");
  for (const std::string& language : wanted) {
    if (present.contains(language)) continue;
    if (present.empty())
      FailInvalid("data.languages is set, but the rows name no language; set data.language");
    FailInvalid("data.languages has {}, and the data doesn't; did you mean {}?", Quoted(language),
                Quoted(Nearest(language, std::vector(present.begin(), present.end()))));
  }
}

// Takes whole groups, in a seeded order, until `part` has its fraction of `total`, rounded up.
// Something is always left for training. A document counts once, however it was cut.
void HoldOut(const DataSettings& data, Part part, int64_t total, const ExampleStore& store,
             const std::vector<bool>& continued, const std::vector<uint64_t>& groups,
             std::vector<Fate>& fates) {
  // The allowance keeps 0.07 × 100 from rounding up to 8.
  const auto wanted = static_cast<int64_t>(
      std::ceil(data.parts[part].fraction * static_cast<double>(total) - 1e-6));
  if (wanted <= 0) return;
  const uint64_t seed = RandomKey(data.split_seed, RandomUse::kSplit);
  std::vector<KeyedExample> free;
  free.reserve(total);
  store.Scan([&](ExampleId id, const ExampleRecord& record) {
    if (fates[id] == Fate::kTrain)
      free.push_back({HashWords({seed, groups.empty() ? record.group : groups[id]}), id});
  });
  const auto size_of = [&](std::span<const KeyedExample> group) {
    return std::ranges::count_if(group, [&](const auto& member) { return !continued[member.id]; });
  };
  int64_t smallest_size = size_of(free);
  const int64_t room = std::min(wanted, smallest_size - 1);
  int64_t taken = 0;
  std::span<KeyedExample> smallest;
  const auto take = [&](std::span<KeyedExample> group) {
    for (const KeyedExample& member : group) fates[member.id] = FateOf(part);
    taken += size_of(group);
  };
  ForEachRun(free, [&](std::span<KeyedExample> group) {
    const int64_t size = size_of(group);
    if (taken + size <= room) take(group);
    if (size >= smallest_size) return;
    smallest = group;
    smallest_size = size;
  });
  if (taken == 0) take(smallest);
}

bool HasAllowedLength(const DataSettings& data, const ExampleRecord& record) {
  if (record.Is(ExampleRecord::kDocument)) return record.target_length >= data.min_target_tokens;
  const auto [shorter, longer] = std::minmax(record.source_length, record.target_length);
  return (!data.drop_too_long ||
          !record.Is(ExampleRecord::kSourceCut | ExampleRecord::kTargetCut)) &&
         std::max<int64_t>(record.source_length, 1) >= data.min_source_tokens &&
         std::max<int64_t>(record.target_length, 1) >= data.min_target_tokens &&
         (!data.max_length_ratio || longer <= *data.max_length_ratio * shorter);
}

std::vector<ExampleId> ExamplesWith(Fate fate, const std::vector<Fate>& fates) {
  std::vector<ExampleId> ids;
  ids.reserve(std::ranges::count(fates, fate));
  for (ExampleId id = 0; id < std::ssize(fates); ++id) {
    if (fates[id] == fate) ids.push_back(id);
  }
  return ids;
}

void RequireExamples(const DataSettings& data, const Dataset& dataset) {
  std::vector<std::string> reasons;
  reasons.reserve(dataset.dropped.size());
  for (const auto& [reason, count] : dataset.dropped)
    reasons.push_back(std::format("{} {}", count, reason));
  if (data.trains && dataset.parts.train.empty()) {
    FailInvalid(
        "no example is left to train on ({}); loosen the filters, and hold out other examples than "
        "the training ones",
        Join(reasons));
  }
  if (const auto part = data.tested; part && dataset.parts[*part].empty()) {
    FailInvalid(
        "no example is left to test on; give data.test a file, or check data.languages and "
        "data.group");
  }
}

}  // namespace

void ForEachRun(std::vector<KeyedExample>& examples,
                const std::function<void(std::span<KeyedExample>)>& visit) {
  std::ranges::sort(examples, [](const KeyedExample& a, const KeyedExample& b) {
    return a.key != b.key ? a.key < b.key : a.id < b.id;
  });
  for (auto first = examples.begin(), end = first; first != examples.end(); first = end) {
    end = std::find_if(first, examples.end(),
                       [&](const KeyedExample& other) { return other.key != first->key; });
    visit({first, end});
  }
}

void SelectExamples(const DataSettings& data, std::vector<Fate> fates, Dataset& dataset) {
  const ExampleStore& store = dataset.examples;
  KeepLanguages(data, store, fates);
  std::vector<bool> continued(fates.size());
  int64_t total = 0;
  bool grouped = false;
  ExampleId from_training_files = 0;
  store.Scan([&](ExampleId id, const ExampleRecord& record) {
    grouped |= record.Is(ExampleRecord::kGrouped);
    if (fates[id] == Fate::kTrain) from_training_files = id + 1;
    continued[id] = record.Is(ExampleRecord::kContinued);
    if (fates[id] == Fate::kTrain && !continued[id]) ++total;
  });
  const bool links =
      !data.reading.FirstRules() && data.parts.test.fraction + data.parts.validation.fraction > 0;
  std::vector<uint64_t> groups = links ? LinkedGroups(store, fates) : std::vector<uint64_t>();
  // The test set goes first, so that it doesn't depend on the validation set's size.
  for (const Part part : {Part::kTest, Part::kValidation})
    HoldOut(data, part, total, store, continued, groups, fates);
  groups = std::vector<uint64_t>();
  if (links && grouped && data.trains) DropTranslationsOfHeldOut(store, from_training_files, fates);
  if (data.trains) {
    store.Scan([&](ExampleId id, const ExampleRecord& record) {
      if (fates[id] == Fate::kTrain && !HasAllowedLength(data, record)) fates[id] = Fate::kLength;
    });
    DropDuplicates(data, store, fates);
    for (const Part part : {Part::kValidation, Part::kTest}) {
      if (!data.parts[part].corpora.empty())
        dataset.overlaps[part] = OverlapWithTraining(store, fates, FateOf(part));
    }
  }
  for (const Part part : kParts) dataset.parts[part] = ExamplesWith(FateOf(part), fates);
  for (const auto& [fate, reason] : {std::pair(Fate::kOtherLanguage, "in other languages"),
                                     std::pair(Fate::kLength, "too long or short"),
                                     std::pair(Fate::kHeldOutElsewhere, "also held out"),
                                     std::pair(Fate::kDuplicate, "repeated")}) {
    if (const int64_t count = std::ranges::count(fates, fate); count > 0)
      dataset.dropped[reason] = count;
  }
  if (std::vector<ExampleId>& train = dataset.parts.train;
      data.trains && data.max_examples && std::ssize(train) > *data.max_examples) {
    dataset.dropped["not sampled"] = std::ssize(train) - *data.max_examples;
    train = SampleOf(std::move(train), *data.max_examples, data);
  }
  RequireExamples(data, dataset);
}

}  // namespace muster
