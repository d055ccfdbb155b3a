// What a job's keys say about where its inputs come from.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "proto/job.pb.h"

namespace muster {

// Between the two paths of line-aligned files.
inline constexpr std::string_view kPairArrow = " -> ";

enum class Part { kTrain, kValidation, kTest };
inline constexpr std::array kParts = {Part::kTrain, Part::kValidation, Part::kTest};

template <typename Value>
struct ByPart {
  Value train{};
  Value validation{};
  Value test{};

  Value& operator[](Part part) {
    return part == Part::kTrain ? train : part == Part::kTest ? test : validation;
  }
  const Value& operator[](Part part) const {
    return part == Part::kTrain ? train : part == Part::kTest ? test : validation;
  }
};

inline bool Trains(const v1::JobSpec& spec) { return spec.kind() == "train"; }
inline bool IsCommand(const v1::JobSpec& spec) { return spec.kind() == "command"; }

inline bool SwapsTokenizer(const v1::JobSpec& spec) {
  return spec.model().swap_tokenizer().has_vocab_size();
}
// Whether a LoRA job's adapter, on model.from, is the whole of its result.
inline bool KeepsItsBase(const v1::JobSpec& spec) {
  return spec.model().init() != "random" && !spec.model().trim_vocabulary() &&
         !SwapsTokenizer(spec) && spec.train().embeddings_only_steps() == 0;
}

inline int64_t SplitSeed(const v1::JobSpec& spec) {
  return spec.data().has_split_seed() ? spec.data().split_seed() : spec.train().seed();
}
// The keys and sections of a job that change its weights by no more than rounding.
inline constexpr std::array kIncidentalKeys = {"name",       "resources", "parallel",
                                               "checkpoint", "recovery",  "profile"};

// "train", "validation" or "test".
std::string NameOf(Part part);
// The share of data.train that is held out for this part.
double FractionOf(const v1::JobSpec& spec, Part part);
// The part whose examples get predictions, if any.
std::optional<Part> TestedPart(const v1::JobSpec& spec);
// The part's own paths, one on each line. Empty if it has none, or if the job doesn't read them.
std::string PathsOf(const v1::JobSpec& spec, Part part);

using FileList = google::protobuf::RepeatedPtrField<v1::File>;
const FileList& FilesOf(const v1::JobInputs& inputs, Part part);
FileList& FilesOf(v1::JobInputs& inputs, Part part);

inline bool IsOnHub(std::string_view paths) { return paths.starts_with("hf://"); }
// True while the coordinator has a model or data to get from the Hub.
bool AwaitsHub(const v1::JobSpec& spec, const v1::JobInputs& inputs);

struct HubPath {
  std::string repository;
  std::string revision = "main";
  std::string path;
};
// Throws kInvalid.
HubPath ParseHubPath(std::string_view address);

struct JobSource {
  int64_t job = 0;
  std::string which;  // "best", "last", or empty for the one that the job kept.
};
// Nothing unless `from` starts with "job:". Throws kInvalid if the rest is malformed.
std::optional<JobSource> ParseJobSource(std::string_view from);

}  // namespace muster
