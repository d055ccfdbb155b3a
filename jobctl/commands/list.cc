#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {

void AddList(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "list", "List the jobs").TakesFormat().Runs([](const Arguments& given) {
    Listing listing({"ID", "NAME", "STATE", "STEP", "RANKS", "RESTARTS", "SUBMITTED", "REASON"});
    for (const v1::Job& job : given.Connect().Jobs()) {
      listing.Add(JobToJson(job),
                  {std::to_string(job.id()), job.spec().name(), v1::JobState_Name(job.state()),
                   StepsOf(job), std::to_string(job.world_size()), std::to_string(job.restarts()),
                   LocalTime(job.submit_time()), job.reason()});
    }
    listing.Print(given.format);
  });
}

}  // namespace muster
