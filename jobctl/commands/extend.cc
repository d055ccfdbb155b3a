#include <iostream>

#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"

namespace muster {

void AddExtend(CLI::App& app, Arguments& arguments) {
  Command command(app, arguments, "extend",
                  "Train a finished job for longer, with its optimiser, as a new job");
  command.TakesJob().TakesOverrides().TakesWait().Runs([](const Arguments& given) {
    const Client client = given.Connect();
    v1::SubmitRequest request;
    request.set_extends(client.Job(given.job).id());
    request.mutable_overrides()->Assign(given.overrides.begin(), given.overrides.end());
    request.set_submission_id(RandomHex(16));
    const int64_t id = client.Submit(request).id();
    std::cout << id << '\n' << std::flush;
    if (given.wait || given.follow) AwaitJob(client, id, std::nullopt, given.follow);
  });
}

}  // namespace muster
