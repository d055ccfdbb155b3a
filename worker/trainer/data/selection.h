// Decides what becomes of each example: which part it joins, or why it joins none.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "worker/trainer/data/dataset.h"

namespace muster {

enum class Fate : uint8_t {
  kTrain,
  kValidation,
  kTest,
  kOtherLanguage,
  kLength,
  kHeldOutElsewhere,
  kDuplicate
};

inline Fate FateOf(Part part) { return static_cast<Fate>(part); }
inline bool IsHeldOut(Fate fate) { return fate == Fate::kValidation || fate == Fate::kTest; }

// `fates` starts as the part whose files each example came from. Fills in the dataset's parts. The
// split comes before the filters, which touch only training, so none of them changes a test set.
void SelectExamples(const DataSettings& data, std::vector<Fate> fates, Dataset& dataset);

// Twelve bytes an example, which is most of what a large data set costs in memory.
struct [[gnu::packed, gnu::aligned(4)]] KeyedExample {
  uint64_t key = 0;
  ExampleId id = 0;
};

// Visits each set of examples whose keys are equal, by rising key, with its members by rising id.
void ForEachRun(std::vector<KeyedExample>& examples,
                const std::function<void(std::span<KeyedExample>)>& visit);

// Marks training examples that repeat a held-out one and, if the job asks, an earlier training one.
void DropDuplicates(const DataSettings& data, const ExampleStore& store, std::vector<Fate>& fates);

}  // namespace muster
