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

// "train", "validation" or "test".
std::string NameOf(Part part);

using FileList = google::protobuf::RepeatedPtrField<v1::File>;
const FileList& FilesOf(const v1::JobInputs& inputs, Part part);
FileList& FilesOf(v1::JobInputs& inputs, Part part);

inline bool IsOnHub(std::string_view paths) { return paths.starts_with("hf://"); }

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
