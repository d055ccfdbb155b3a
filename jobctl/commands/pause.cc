#include <iostream>

#include "common/base/error.h"
#include "common/base/unicode.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"

namespace muster {

void AddPause(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "pause", "Save a job and free its slots, losing no step")
      .TakesJob()
      .Runs([](const Arguments& given) {
        const Client client = given.Connect();
        client.Pause(given.job);
        PollJob(client, given.job, std::nullopt, [](const v1::Job& job) {
          if (job.pause_requested()) return false;
          if (job.state() != v1::PAUSED) {
            Fail(ErrorKind::kRefused,
                 "job {0} didn't pause, and is {1}; `jobctl events {0}` says why", job.id(),
                 v1::JobState_Name(job.state()));
          }
          std::cerr << std::format("job {} {}\n", job.id(), OneLine(job.reason()));
          return true;
        });
      });
}

}  // namespace muster
