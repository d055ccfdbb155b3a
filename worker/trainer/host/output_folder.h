#pragma once

#include <optional>

#include "common/base/json.h"
#include "common/job/parallelism.h"
#include "proto/cluster.pb.h"
#include "worker/trainer/host/host.h"

namespace muster {

// The folder of `muster-trainer run`, which all its ranks share. docs/formats.md has the layout.
class OutputFolder {
 public:
  explicit OutputFolder(const fs::path& path);

  fs::path ModelPath() const { return path_ / "model"; }
  fs::path ResultPath() const { return path_ / "result.json"; }

  // Throws if the folder holds the work of another job, or a model that Muster didn't write.
  void RequireSameJob(const v1::Job& job) const;
  // The data.rules that its work began under, if it has any.
  std::optional<int64_t> RecordedRules() const;
  // The newest checkpoint whose blobs match their hashes.
  std::optional<SavedCheckpoint> LatestCheckpoint() const;
  // The layout of the job's last run, if this many ranks have saved in it.
  std::optional<Parallelism> LayoutUsedBy(int ranks) const;
  BlobStore CheckpointStore(int64_t step, int ranks) const;
  // The rank that adds the last part writes the manifest, and prunes to `keep` and the best.
  void AddPart(const v1::CheckpointPart& part, int ranks, int64_t keep) const;

  // The rest is for rank 0 alone.

  // Locks the folder, records the job, and drops the metrics of steps after `step`.
  void Begin(const v1::Job& job, const Json& config, int64_t step);
  void AddMetrics(const v1::StepMetrics& row) const;
  BlobStore ResultStore() const { return BlobStore(path_ / ".export"); }
  void Finish(const v1::Result& result) const;

 private:
  bool HasWork() const;
  void Prune(const fs::path& newest, int64_t keep) const;
  fs::path CheckpointPath(int64_t step, int ranks) const;
  std::vector<fs::path> CheckpointsNewestFirst() const;

  fs::path path_;
  File lock_;
  File metrics_;
  File events_;
  v1::Job job_;
  Json config_;  // Of its model.
};

}  // namespace muster
