#include <iostream>

#include "common/base/text.h"
#include "common/base/units.h"
#include "jobctl/command.h"

namespace muster {

void AddClean(CLI::App& app, Arguments& arguments) {
  Command command(app, arguments, "clean",
                  "Remove the coordinator's blobs that no job names, as `doctor` counts them");
  command.Runs([](const Arguments& given) {
    const v1::Unclaimed removed = given.Connect().Clean();
    std::cerr << std::format("removed {} ({})\n", Count(removed.blobs(), "blob"),
                             FormatBytes(removed.bytes()));
  });
}

}  // namespace muster
