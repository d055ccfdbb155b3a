#include <iostream>

#include "common/base/unicode.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"

namespace muster {

void AddCancel(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "cancel", "Stop jobs at once; their checkpoints stay")
      .TakesJobs()
      .Runs([](const Arguments& given) {
        const Client client = given.Connect();
        int code = 0;
        ForEachJob(client, given, code, std::not_fn(HasEnded), [&](int64_t id) {
          std::cerr << std::format("job {} {}\n", id, OneLine(client.Cancel(id).reason()));
        });
        ExitIfFailed(code);
      });
}

}  // namespace muster
