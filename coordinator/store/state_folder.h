// What the coordinator's folder holds, and what is checked before the database in it is believed.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "common/blobs/blob_store.h"
#include "coordinator/store/database.h"

namespace muster {

// Throws kInvalid, saying how to recover, if the database is damaged, or is new though there are
// blobs. If its copy is the newer of the two, that is kept under another name.
Database OpenDatabase(const fs::path& folder, const BlobStore& blobs, bool network_disk);

fs::path DatabaseCopyPath(const fs::path& folder);
std::vector<fs::path> NewerDatabases(const fs::path& folder);
// The hashes that the jobs of such a copy name.
std::set<std::string> BlobsOfDatabase(const fs::path& path);

}  // namespace muster
