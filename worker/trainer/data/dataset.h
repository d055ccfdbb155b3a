#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "common/job/settings.h"
#include "worker/trainer/data/cache/data_cache.h"
#include "worker/trainer/data/cache/example_store.h"

namespace muster {

struct SentenceOverlap {
  int64_t sentences = 0;
  int64_t in_training = 0;
};

struct Dataset {
  ExampleStore examples;
  ByPart<std::vector<ExampleId>> parts;  // Each in the files' order.
  ReadReport report;  // Over all files, with the first's schema, and the first part's languages and
                      // prefixes.
  std::map<std::string, int64_t> dropped;           // Examples that are in no part, by the reason.
  ByPart<std::optional<SentenceOverlap>> overlaps;  // Of held-out parts that have their own files.
  std::string reading;                              // A sentence on how the files were read.
  std::vector<std::string> warnings;                // Those that the reading gave.
};

// Reads the files, or their cached files if those are cached, and splits and filters them as `data`
// says.
Dataset LoadDataset(const DataSettings& data, const ByPart<std::vector<NamedPath>>& files,
                    const DataCache& cache, const TokenizerOptions& options);

// The same with no tokenizer, for making one. The split doesn't depend on a tokenizer, so that one
// need see no held-out text. The filters on length do, and aren't applied.
Dataset LoadTexts(DataSettings data, const ByPart<std::vector<NamedPath>>& files,
                  const DataCache& cache, const TokenizerOptions& options);

// Empty unless the job goes on under older rules than a new one would have, and those read its
// files differently. It is then a warning that says so.
std::string CompareWithNewestRules(const DataSettings& data,
                                   const ByPart<std::vector<NamedPath>>& files,
                                   const DataCache& cache, const TokenizerOptions& options);

// Equal for ranks that have the same tokens, in the same parts.
std::string HashOf(const Dataset& dataset);

// The examples that get predictions, in the files' order. Empty if the job has no test set.
std::vector<ExampleId> TestedExamples(const DataSettings& data, const Dataset& dataset);

enum class TestKind : uint8_t { kGeneration, kDocuments, kChoices };
TestKind TestKindOf(const ExampleRecord& record);

// A shuffle that depends on the key alone, not on any library's generator.
std::vector<ExampleId> Shuffled(std::vector<ExampleId> ids, uint64_t key);
// At most `size` of them, sorted, and the same for every job with this split.
std::vector<ExampleId> SampleOf(std::vector<ExampleId> ids, int64_t size, const DataSettings& data);

}  // namespace muster
