// How a command's files are stored. docs/formats.md describes it.
#pragma once

#include <string>
#include <vector>

#include "common/blobs/blob_store.h"
#include "proto/job.pb.h"

namespace muster {

// What one rank sent.
struct RankFiles {
  std::vector<v1::Blob> archives;
  std::vector<v1::SavedFile> files;

  std::vector<v1::Blob> Blobs() const;
  // Replaces what is there. Returns the names, as in a FolderListing.
  std::vector<std::string> Unpack(const BlobStore& store, const fs::path& folder) const;
};

// Each is by rank.
std::vector<RankFiles> FilesByRank(const v1::Manifest& checkpoint);
std::vector<RankFiles> FinalCheckpointOf(const v1::Result& result);
std::vector<RankFiles> OutputsOf(const v1::Result& result);

// The names of archives among a result's outputs. A rank may have several `pieces` of the second.
std::string CheckpointArchiveName(int rank);
std::string OutputsArchiveName(int rank, int piece);

}  // namespace muster
