// What a job tells its user of how its files were read.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "worker/trainer/data/sources.h"

namespace muster {

// Both take a report for each source.

// "data.train is read as aligned files: en->de."
std::string DescribeReading(std::span<const PlacedSource> sources,
                            std::span<const ReadReport> reports);
// Of whatever in the files went unused, and of parts that don't go together.
std::vector<std::string> WarnOfReading(std::span<const PlacedSource> sources,
                                       std::span<const ReadReport> reports);

}  // namespace muster
