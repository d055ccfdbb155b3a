// Finds the files that a job file names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/job/job_file.h"
#include "common/job/sources.h"
#include "common/os/files.h"
#include "common/os/folder_listing.h"

namespace muster {

// A list is empty if the job doesn't need it, or if it comes from the Hub or from another job.
struct LocalInputs {
  std::vector<NamedPath> model;  // An adapter's lack its base, until AddAdapterBase adds that.
  std::string model_license;
  ByPart<std::vector<NamedPath>> data;
  std::optional<NamedPath> score_tokenizer;
  std::optional<FolderListing> folder;  // A command's.
};

// Both throw kInvalid, at the key's line, for whatever is missing.
LocalInputs FindLocalInputs(const JobFile& job);
std::vector<NamedPath> FindLocalData(const JobFile& job, Part part);

std::vector<NamedPath> ModelFilesIn(const fs::path& folder, bool with_weights);

// NAME or OWNER/NAME, by the Hub's rules.
bool IsHubName(std::string_view name);

}  // namespace muster
