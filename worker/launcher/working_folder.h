#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "worker/launcher/checkpoint_folder.h"

namespace muster {

// What a command writes in its working folder, and which of that its `outputs` keep.
class WorkingFolder {
 public:
  struct News {
    std::vector<fs::path> event_files;
    std::vector<std::string> unkept;  // Sorted.
    std::string large_unkept;         // One of those that looks like a model, if any does.
  };

  WorkingFolder(fs::path folder, const JobSettings& settings);

  const fs::path& path() const { return folder_; }
  fs::path CheckpointPath() const { return (folder_ / saves_).lexically_normal(); }
  // Whether the name is, holds or is inside an output or the checkpoint folder.
  bool IsForResults(const fs::path& name) const;
  // What is there now doesn't count as written.
  void NoteStart();
  News Look() const;
  // Adds the outputs' archives and the two lists of names. What was there at the start is the same
  // on every rank, so only rank 0 sends that.
  void Gather(int rank, const CheckpointFolder& checkpoint, const fs::path& scratch,
              const BlobStore& store, v1::Result& result) const;

 private:
  // Files and links, with their stamps. It looks into no link, and no cache unless `everywhere`.
  std::map<std::string, std::string> Walk(bool everywhere) const;
  bool IsWritten(const std::string& name, const std::string& stamp) const;
  bool IsOutput(const std::string& name) const;

  const fs::path folder_;
  const std::string saves_;  // With a final slash; empty for the whole folder.
  const std::vector<std::string> outputs_;
  std::map<std::string, std::string> start_;
};

}  // namespace muster
