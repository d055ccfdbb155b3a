// What a data set is like, and what in it would quietly spoil a run.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "worker/trainer/data/dataset.h"

namespace muster {

class LengthCounts {
 public:
  void Add(uint32_t length) {
    ++counts_[length];
    ++total_;
  }
  // The least length that this share of the examples don't exceed.
  uint32_t Percentile(double share) const;

 private:
  std::map<uint32_t, int64_t> counts_;
  int64_t total_ = 0;
};

struct DataSummary {
  struct Language {
    int64_t examples = 0;
    int64_t tokens = 0;
    int64_t unknown_tokens = 0;
  };

  int64_t examples = 0;
  std::map<std::string, Language> languages;  // The empty name is for rows that give none.
  std::map<std::string, int64_t> tasks;
  LengthCounts source_lengths;
  LengthCounts target_lengths;
  std::map<uint32_t, int64_t> flagged;  // By ExampleRecord::Flag.
  bool trains_on_references = false;    // Some training example has more than one.
  int32_t largest_token = 0;
  int64_t longest_example = 0;  // Its source and target together, after any cut.
  int64_t longest_side = 0;
  std::vector<std::string> warnings;
};

// Over the examples that the job uses.
// With the tokenizer, a warning names the characters that it doesn't know.
DataSummary Summarize(const DataSettings& data, const Dataset& dataset, ScoredForm form = {},
                      const Tokenizer* tokenizer = nullptr);

// Those of the examples' inputs, or outputs, that the tokenizer makes unknown.
std::set<std::string> UnknownCharactersIn(const ExampleStore& store, std::span<const ExampleId> ids,
                                          const Tokenizer& tokenizer, TextRole role);

}  // namespace muster
