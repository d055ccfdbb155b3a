#include <iostream>

#include "common/hub/hub.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/planning.h"

namespace muster {

void AddResume(CLI::App& app, Arguments& arguments) {
  Command command(app, arguments, "resume",
                  "Queue a paused, failed or cancelled job again, from its last checkpoint");
  command.TakesJob().TakesOverrides().TakesWait().Runs([](const Arguments& given) {
    const Client client = given.Connect();
    v1::ResumeRequest request;
    request.set_job(given.job);
    request.mutable_overrides()->Assign(given.overrides.begin(), given.overrides.end());
    if (const v1::Job job = client.Job(given.job); AwaitsHub(SettingsOf(job.spec()), job.inputs()))
      request.set_hub_token(HubToken());
    SettleLayout(client, request);
    const int64_t step = client.Resume(request).step();
    if (!request.plan().empty()) std::cerr << request.plan() << '\n';
    std::cerr << std::format("job {} goes on after step {}\n", given.job, step);
    if (given.wait || given.follow) AwaitJob(client, given.job, std::nullopt, given.follow);
  });
}

}  // namespace muster
