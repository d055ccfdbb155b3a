#include <iostream>

#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"

namespace muster {

void AddVerify(CLI::App& app, Arguments& arguments) {
  Command command(app, arguments, "verify",
                  "Replay a job between two checkpoints on any free slots, and compare the hashes");
  const auto from = std::make_shared<std::optional<int64_t>>();
  const auto to = std::make_shared<std::optional<int64_t>>();
  command->add_option("--from", *from, "A checkpoint's step, or 0; by default the one before --to")
      ->type_name("STEP");
  command->add_option("--to", *to, "A later checkpoint's step; by default the latest")
      ->type_name("STEP");
  command.TakesJob().TakesOverrides().TakesFollow("Show the replay's events and progress");
  command->get_option("--set")->description("Change a key under resources or parallel");
  command.Runs([from, to](const Arguments& given) {
    const Client client = given.Connect();
    v1::SubmitRequest request;
    const v1::Job original = client.Job(given.job);
    request.mutable_verifies()->set_job(original.id());
    if (*from) request.mutable_verifies()->set_from_step(**from);
    if (*to) request.mutable_verifies()->set_to_step(**to);
    request.mutable_overrides()->Assign(given.overrides.begin(), given.overrides.end());
    request.set_submission_id(RandomHex(16));
    const v1::Job job = client.Submit(request);
    std::cout << job.id() << '\n' << std::flush;
    const int64_t last = job.replay().to_step();
    std::cerr << std::format(
        "replaying steps {} to {}{}\n", job.replay().from_step() + 1, last,
        !*to && last < original.step()
            ? std::format("; those up to {} have no checkpoint, and aren't checked",
                          original.step())
            : "");
    if (job.cannot_fit())
      std::cerr << std::format("warning: job {} {}\n", job.id(), OneLine(job.reason()));
    AwaitJob(client, job.id(), std::nullopt, given.follow);
  });
}

}  // namespace muster
