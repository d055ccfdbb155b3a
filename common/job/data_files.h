// From a job's paths to a list of data files, wherever they are.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/job/data_card.h"
#include "common/job/settings.h"
#include "common/os/files.h"

namespace muster {

// The extension that tells a data file's format, in lower case: ".csv" for "A.CSV.gz".
std::string FormatExtension(std::string_view name);

// A folder or a repository of data.
struct DataFolder {
  std::string address;             // For errors.
  std::vector<std::string> files;  // All, by their paths inside it.
  std::function<std::string(const std::string&)> read;
  // Shown the files that were chosen by their names alone. May throw kInvalid.
  std::function<void(const std::vector<std::string>&)> check_guess = [](const auto&) {};
};

// The files under `subfolder`, which is empty or ends with a slash, that hold the wanted data. The
// card's configs tell, or the list that save_to_disk wrote, or else the files' names. Throws
// kInvalid if there are none.
std::vector<std::string> ChooseDataFiles(const DataFolder& folder, std::string subfolder,
                                         const WantedSplit& wanted);

using FileMatcher = std::function<std::vector<NamedPath>(const std::string&, const WantedSplit&)>;

// The files of those of a part's corpora that have this origin. `match` gives one pattern's.
std::vector<NamedPath> ExpandCorpora(const DataSettings& data, Part part, Corpus::Origin origin,
                                     const FileMatcher& match);

}  // namespace muster
