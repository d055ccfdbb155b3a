// Small helpers over a job's protobuf records.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/files.h"
#include "proto/worker.pb.h"

namespace muster {

inline constexpr int kCheckpointFormat = 2;
inline constexpr int kCommandCheckpointFormat = 3;
inline constexpr size_t kMaxReportedValues = 32;
inline constexpr const char* kPredictionsFile = "predictions.jsonl";
inline constexpr const char* kScoresFile = "scores.json";
inline constexpr const char* kValidationPredictionsFile = "validation-predictions.jsonl";
inline constexpr const char* kValidationScoresFile = "validation-scores.json";
inline constexpr const char* kTraceFile = "trace.json";
inline constexpr const char* kCheckpointArchive = "checkpoint.zip";

v1::File MakeFile(const std::string& name, const v1::Blob& blob);
v1::File MakeFile(const NamedPath& path, const v1::Blob& blob);
std::optional<v1::File> FindFile(const google::protobuf::RepeatedPtrField<v1::File>& files,
                                 std::string_view name);
std::vector<v1::File> FilesOf(const v1::JobInputs& inputs);
std::vector<v1::File> FilesOf(const v1::Result& result);
std::vector<v1::Blob> BlobsOf(const v1::Manifest& manifest);
// All but its index, which is the same from one checkpoint to the next.
std::vector<v1::Blob> BlobsOf(const v1::CheckpointPart& part);
// Of its inputs, checkpoints and result.
std::vector<v1::Blob> BlobsOf(const v1::Job& job);
// The same blobs, under the names that people know them by.
std::vector<v1::File> FilesOf(const v1::Job& job);
// Removes what is true of one cluster alone.
void ClearPlaces(v1::Job& job);
// The latest's step; 0 if it has none.
int64_t CheckpointStepOf(const v1::Job& job);
// The last step whose metrics are stored. It is past the job's own while a checkpoint is set aside.
int64_t LastKeptStep(const v1::Job& job);
// What its ranks have held, those that still run included. `now` is in Unix milliseconds.
double SlotSecondsOf(const v1::Job& job, int64_t now);
// By hash, so that each counts once.
std::map<std::string, uint64_t> SizesOf(std::span<const v1::Blob> blobs);
uint64_t BytesOf(std::span<const v1::Blob> blobs);
// With "(by NAME)", if someone asked for it and the message doesn't say so.
std::string MessageWithAuthor(const v1::Event& event);
// "4 slots, priority 0, 50 GB", or "none".
std::string DescribeLimits(const v1::Limits& limits);
// What a finished command wrote and nothing kept, and which of its `outputs` it never wrote.
std::vector<std::string> OutputWarnings(const v1::Job& job);
// Adds the values that a command's `row` lacks, and fills in the fields that have their names.
// Returns whether there were any.
bool AddReported(v1::StepMetrics& row, const v1::StepMetrics& later);
// Changes whenever the job's mirror needs to.
std::string MirrorMark(const v1::Job& job);

// `which` is "best", "last", or empty for the one that the job kept.
v1::ExportedModel ModelOf(const v1::Result& result, std::string_view which);
// Those of the model that a job started from which its adapter needs, to be a model itself.
std::vector<v1::File> BaseFilesFor(const google::protobuf::RepeatedPtrField<v1::File>& adapter,
                                   const v1::JobInputs& inputs);
// "the best weights, of step 300".
std::string DescribeWeights(const v1::Result& result, int64_t step);
// The same, or with several steps, of their mean.
std::string DescribeWeights(const v1::Result& result, std::span<const int64_t> steps);

// `parts` holds one part from each rank, in rank order.
v1::Manifest AssembleManifest(const std::vector<v1::CheckpointPart>& parts);
// Those that may have taken part in these steps, by Job.steps_by_node.
std::vector<std::string> NodesBetween(const v1::Job& job, int64_t after_step, int64_t last_step);
// Throws kRefused for a job of `jobctl verify`, which has nothing of its own.
void RefuseReplay(const v1::Job& job);
// Throws kInvalid, saying to upgrade `reader`, for a checkpoint from a newer release.
void RequireKnownFormat(const v1::Manifest& manifest, std::string_view reader);

// Both take checkpoints oldest first, and return places in that list.
std::optional<int> BestCheckpoint(std::span<const v1::Manifest> manifests);
// Those that are neither among the last `keep` nor the best, newest first.
std::vector<int> SurplusCheckpoints(std::span<const v1::Manifest> manifests, int64_t keep);

// Takes a job's list of v1::Checkpoint.
std::vector<v1::Manifest> ManifestsOf(const auto& checkpoints) {
  std::vector<v1::Manifest> manifests;
  manifests.reserve(checkpoints.size());
  for (const auto& checkpoint : checkpoints) manifests.push_back(checkpoint.manifest());
  return manifests;
}

// What, when it changes, the coordinator must hear of at once.
std::array<int64_t, 4> NewsIn(const v1::Progress& progress);

}  // namespace muster
