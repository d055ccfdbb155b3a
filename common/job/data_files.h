// From a job's paths to a list of data files, wherever they are.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/files.h"

namespace muster {

// The extension that tells a data file's format, in lower case: ".csv" for "A.CSV.gz".
std::string FormatExtension(std::string_view name);

// Those of a folder's files that hold data, sorted. If their names tell splits apart, only those of
// `split`. Throws kInvalid, naming `folder`, if there are none.
std::vector<std::string> ChooseDataFiles(std::vector<std::string> names, std::string_view split,
                                         const std::string& folder);

// Each path is a pattern, or "SOURCES -> TARGETS". `match` gives one pattern's files.
std::vector<NamedPath> ExpandPaths(
    std::span<const std::string> paths,
    const std::function<std::vector<NamedPath>(const std::string&)>& match);

}  // namespace muster
