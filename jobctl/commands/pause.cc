#include <iostream>

#include "common/base/error.h"
#include "common/base/unicode.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/job_view.h"

namespace muster {
namespace {

void AwaitPause(const Client& client, int64_t id) {
  PollJob(client, id, std::nullopt, [](const v1::Job& job) {
    if (job.pause_requested()) return false;
    if (job.state() != v1::PAUSED) {
      Fail(ErrorKind::kRefused, "job {0} didn't pause, and is {1}; `jobctl events {0}` says why",
           job.id(), v1::JobState_Name(job.state()));
    }
    std::cerr << std::format("job {} {}\n", job.id(), OneLine(job.reason()));
    return true;
  });
}

void Pause(const Arguments& given) {
  const Client client = given.Connect();
  int code = 0;
  // All are asked first, or a queued one would take the slots that another has just freed.
  Arguments asked;
  for (const int64_t id : ForEachJob(client, given, code, std::not_fn(HasEnded),
                                     std::bind_front(&Client::Pause, &client)))
    asked.jobs.push_back(std::to_string(id));
  if (!asked.jobs.empty())
    ForEachJob(client, asked, code, nullptr, std::bind_front(AwaitPause, std::cref(client)));
  ExitIfFailed(code);
}

}  // namespace

void AddPause(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "pause", "Save jobs and free their slots, losing no step")
      .TakesJobs()
      .Runs(Pause);
}

}  // namespace muster
