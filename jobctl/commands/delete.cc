#include <iostream>

#include "jobctl/command.h"

namespace muster {

void AddDelete(CLI::App& app, Arguments& arguments) {
  const auto checkpoints_only = std::make_shared<bool>();
  Command command(app, arguments, "delete",
                  "Forget jobs that have ended, with their models and checkpoints");
  command->add_flag("--checkpoints", *checkpoints_only,
                    "Delete only their checkpoints, which hold the optimiser's state");
  command.TakesJobs().Runs([checkpoints_only](const Arguments& given) {
    const Client client = given.Connect();
    int code = 0;
    ForEachJob(
        client, given, code, [](const v1::Job&) { return true; },
        [&](int64_t id) {
          client.Delete(id, *checkpoints_only);
          std::cerr << std::format("deleted {}job {}\n",
                                   *checkpoints_only ? "the checkpoints of " : "", id);
        });
    ExitIfFailed(code);
  });
}

}  // namespace muster
