// Folders as ZIP archives, with no compression.
#pragma once

#include "common/os/folder_listing.h"

namespace muster {

// The same files give the same bytes. Of a file's mode, only whether it can be run is kept.
void PackFolder(const FolderListing& listing, const fs::path& archive);
// Writes only plain files and folders, and refuses a name that would land outside `folder`. Unless
// `replace`, refuses before it writes anything if a file is there already. Throws kDamaged only if
// the archive fails to parse or to match a CRC, and kSystem for an error that may pass.
// Returns the entries' names, as in a FolderListing.
std::vector<std::string> UnpackArchive(const fs::path& archive, const fs::path& folder,
                                       bool replace = true);

}  // namespace muster
