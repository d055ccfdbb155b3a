#include "common/records/records.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/models/model_files.h"

namespace muster {

v1::File MakeFile(const std::string& name, const v1::Blob& blob) {
  v1::File file;
  file.set_name(name);
  *file.mutable_blob() = blob;
  return file;
}

v1::File MakeFile(const NamedPath& path, const v1::Blob& blob) {
  v1::File file = MakeFile(path.name, blob);
  file.set_aligned(path.aligned);
  file.set_corpus(path.corpus);
  return file;
}

std::optional<v1::File> FindFile(const google::protobuf::RepeatedPtrField<v1::File>& files,
                                 std::string_view name) {
  for (const v1::File& file : files) {
    if (file.name() == name) return file;
  }
  return std::nullopt;
}

std::vector<v1::File> FilesOf(const v1::JobInputs& inputs) {
  std::vector<v1::File> files(inputs.model().begin(), inputs.model().end());
  files.insert(files.end(), inputs.train().begin(), inputs.train().end());
  files.insert(files.end(), inputs.validation().begin(), inputs.validation().end());
  files.insert(files.end(), inputs.test().begin(), inputs.test().end());
  if (inputs.has_score_tokenizer()) files.push_back(inputs.score_tokenizer());
  if (inputs.has_folder()) files.push_back(inputs.folder());
  return files;
}

std::vector<v1::File> FilesOf(const v1::Result& result) {
  std::vector<v1::File> files(result.files().begin(), result.files().end());
  files.insert(files.end(), result.other().files().begin(), result.other().files().end());
  files.insert(files.end(), result.outputs().begin(), result.outputs().end());
  return files;
}

v1::ExportedModel ModelOf(const v1::Result& result, std::string_view which) {
  const int64_t wanted = which == "best" ? result.best_step() : result.last_step();
  if (!which.empty() && wanted != result.step()) return result.other();
  v1::ExportedModel kept;
  kept.set_step(result.step());
  kept.set_weights_sha256(result.weights_sha256());
  *kept.mutable_files() = result.files();
  return kept;
}

std::vector<v1::File> BaseFilesFor(const google::protobuf::RepeatedPtrField<v1::File>& adapter,
                                   const v1::JobInputs& inputs) {
  std::vector<std::string> names;
  for (const v1::File& file : adapter) names.push_back(file.name());
  std::vector<v1::File> needed;
  std::ranges::copy_if(inputs.model(), std::back_inserter(needed),
                       [&](const v1::File& file) { return IsNeededFromBase(file.name(), names); });
  return needed;
}

std::string DescribeWeights(const v1::Result& result, int64_t step) {
  const char* which = step == result.last_step()   ? "the last weights, of "
                      : step == result.best_step() ? "the best weights, of "
                                                   : "the weights of ";
  return std::format("{}step {}", which, step);
}

std::string DescribeWeights(const v1::Result& result, std::span<const int64_t> steps) {
  if (steps.size() == 1) return DescribeWeights(result, steps[0]);
  std::vector<std::string> numbers;
  for (const int64_t step : steps) numbers.push_back(std::to_string(step));
  return "the means of the weights of steps " + Join(numbers);
}

std::vector<v1::Blob> BlobsOf(const v1::Manifest& manifest) {
  std::vector<v1::Blob> blobs(manifest.shards().begin(), manifest.shards().end());
  blobs.push_back(manifest.index());
  return blobs;
}

std::vector<v1::Blob> BlobsOf(const v1::CheckpointPart& part) {
  std::vector<v1::Blob> blobs = {part.shard()};
  for (const v1::SavedFile& file : part.files()) blobs.push_back(file.blob());
  return blobs;
}

std::vector<v1::Blob> BlobsOf(const v1::Job& job) {
  std::vector<v1::Blob> blobs;
  for (const v1::File& file : FilesOf(job)) blobs.push_back(file.blob());
  return blobs;
}

std::vector<v1::File> FilesOf(const v1::Job& job) {
  std::vector<v1::File> files = FilesOf(job.inputs());
  std::ranges::move(FilesOf(job.result()), std::back_inserter(files));
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    const std::string name =
        std::format("checkpoint of step {}", checkpoint.manifest().loop().step());
    for (const v1::Blob& blob : BlobsOf(checkpoint.manifest()))
      files.push_back(MakeFile(name, blob));
  }
  return files;
}

void ClearPlaces(v1::Job& job) {
  job.clear_members();
  job.clear_mirror();
  job.clear_set_aside();
  job.clear_result_copies();
  job.clear_slowest_step_milliseconds();
  for (v1::Checkpoint& checkpoint : *job.mutable_checkpoints()) checkpoint.clear_copies();
}

int64_t LastKeptStep(const v1::Job& job) {
  return job.set_aside().empty()
             ? job.step()
             : std::max(job.step(), job.set_aside().rbegin()->manifest().loop().step());
}

int64_t CheckpointStepOf(const v1::Job& job) {
  return job.checkpoints().empty() ? 0 : job.checkpoints().rbegin()->manifest().loop().step();
}

double SlotSecondsOf(const v1::Job& job, int64_t now) {
  int64_t milliseconds = 0;
  for (const v1::Member& member : job.members())
    milliseconds += std::max<int64_t>(now - member.since_time(), 0);
  return job.slot_seconds() + static_cast<double>(milliseconds) / 1000;
}

std::map<std::string, uint64_t> SizesOf(std::span<const v1::Blob> blobs) {
  std::map<std::string, uint64_t> sizes;
  for (const v1::Blob& blob : blobs) sizes[blob.sha256()] = blob.size();
  return sizes;
}

uint64_t BytesOf(std::span<const v1::Blob> blobs) {
  uint64_t bytes = 0;
  for (const auto& [sha256, size] : SizesOf(blobs)) bytes += size;
  return bytes;
}

std::string MessageWithAuthor(const v1::Event& event) {
  return event.by().empty() || event.message().ends_with(" by " + event.by())
             ? event.message()
             : std::format("{} (by {})", event.message(), event.by());
}

std::string DescribeLimits(const v1::Limits& limits) {
  std::vector<std::string> parts;
  if (limits.has_slots()) parts.push_back(Count(limits.slots(), "slot"));
  if (limits.has_priority()) parts.push_back(std::format("priority {}", limits.priority()));
  if (limits.has_stored_bytes()) parts.push_back(FormatBytes(limits.stored_bytes()));
  return parts.empty() ? "none" : Join(parts);
}

std::vector<std::string> OutputWarnings(const v1::Job& job) {
  std::vector<std::string> warnings;
  if (!job.has_result()) return warnings;
  const v1::Result& result = job.result();
  std::vector<std::string> names(result.unkept().begin(), result.unkept().end());
  if (constexpr size_t kShown = 10; names.size() > kShown) {
    names.resize(kShown);
    names.emplace_back("and more");
  }
  if (!names.empty())
    warnings.push_back(std::format(
        "the command wrote files that weren't kept: {}; to keep them, name them under `outputs`",
        Join(names)));
  for (const std::string& pattern : Split(job.spec().outputs(), "\n")) {
    if (std::ranges::count(result.found_outputs(), pattern) == 0)
      warnings.push_back(
          std::format("`outputs` names {}, and no rank had such a file", Quoted(pattern)));
  }
  return warnings;
}

bool AddReported(v1::StepMetrics& row, const v1::StepMetrics& later) {
  auto& reported = *row.mutable_reported();
  const size_t before = reported.size();
  // Sorted, so that which of too many are kept doesn't depend on the order of a hash map.
  for (const auto& [name, value] :
       std::map<std::string, double>(later.reported().begin(), later.reported().end())) {
    if (reported.size() < kMaxReportedValues) reported.try_emplace(name, value);
  }
  const auto given = [&](const char* name) {
    return reported.contains(name) ? reported.at(name) : 0;
  };
  row.set_loss(given("loss"));
  row.set_learning_rate(given("learning_rate"));
  row.set_grad_norm(given("grad_norm"));
  row.set_tokens(std::llround(std::clamp(given("tokens"), 0.0, 1e15)));
  if (reported.contains("validation_loss")) row.set_validation_loss(given("validation_loss"));
  return reported.size() > before;
}

std::string MirrorMark(const v1::Job& job) {
  return std::format("{} {} {} {}", job.end_time() == 0 ? "ACTIVE" : v1::JobState_Name(job.state()),
                     job.end_time(), FilesOf(job.inputs()).size(),
                     job.checkpoints().empty() ? 0 : job.checkpoints().rbegin()->time());
}

v1::Manifest AssembleManifest(const std::vector<v1::CheckpointPart>& parts) {
  const v1::CheckpointPart& first = parts.at(0);
  v1::Manifest manifest;
  manifest.set_format_version(first.format_version());
  *manifest.mutable_loop() = first.loop();
  *manifest.mutable_index() = first.index();
  if (first.has_validation_loss()) manifest.set_validation_loss(first.validation_loss());
  for (const v1::CheckpointPart& part : parts) {
    *manifest.add_shards() = part.shard();
    if (part.has_state_hash()) manifest.set_state_hash(manifest.state_hash() + part.state_hash());
  }
  if (first.format_version() == kCommandCheckpointFormat)
    manifest.set_archives(static_cast<int>(parts.size()));
  std::set<std::string> listed;
  for (const v1::CheckpointPart& part : parts) {
    manifest.mutable_files()->MergeFrom(part.files());
    for (const v1::SavedFile& file : part.files()) {
      if (listed.insert(file.blob().sha256()).second) *manifest.add_shards() = file.blob();
    }
  }
  return manifest;
}

std::vector<std::string> NodesBetween(const v1::Job& job, int64_t after_step, int64_t last_step) {
  std::vector<std::string> nodes;
  for (const auto& [node, steps] : job.steps_by_node()) {
    if (steps.last() > after_step && steps.first() <= last_step) nodes.push_back(node);
  }
  std::ranges::sort(nodes);
  return nodes;
}

void RefuseReplay(const v1::Job& job) {
  if (!job.has_replay()) return;
  Fail(ErrorKind::kRefused, "job {0} is only a replay that verifies job {1}; use job {1}", job.id(),
       job.replay().job());
}

void RequireKnownFormat(const v1::Manifest& manifest, std::string_view reader) {
  const int newest = manifest.archives() > 0 ? kCommandCheckpointFormat : kCheckpointFormat;
  if (manifest.format_version() <= newest) return;
  FailInvalid("the checkpoint has format {}, and this {} reads up to {}; upgrade it",
              manifest.format_version(), reader, newest);
}

std::optional<int> BestCheckpoint(std::span<const v1::Manifest> manifests) {
  const auto cost = [&](int i) {
    const v1::LoopState& loop = manifests[i].loop();
    return loop.has_score() ? -loop.score() : manifests[i].validation_loss();
  };
  std::optional<int> best;
  for (int i = 0; i < std::ssize(manifests); ++i) {
    if (manifests[i].has_validation_loss() && (!best || cost(i) <= cost(*best))) best = i;
  }
  return best;
}

std::vector<int> SurplusCheckpoints(std::span<const v1::Manifest> manifests, int64_t keep) {
  const std::optional<int> best = BestCheckpoint(manifests);
  std::vector<int> surplus;
  for (auto i = static_cast<int>(std::ssize(manifests) - keep); i-- > 0;) {
    if (i != best) surplus.push_back(i);
  }
  return surplus;
}

std::array<int64_t, 4> NewsIn(const v1::Progress& progress) {
  int64_t shares = 0;
  for (const v1::SnapshotShares& held : progress.snapshots()) shares += held.shares_size();
  return {progress.generation(), progress.phase(), progress.rendezvous_size(), shares};
}

}  // namespace muster
