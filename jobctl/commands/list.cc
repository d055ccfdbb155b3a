#include <absl/strings/ascii.h>
#include <fnmatch.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

struct JobFilter {
  std::vector<std::string> owners;
  std::vector<std::string> states;
  std::string name;

  void Check() const {
    for (const std::string& word : states) {
      if (v1::JobState state{}; !v1::JobState_Parse(absl::AsciiStrToUpper(word), &state)) {
        FailInvalid(
            "--state must be pending, running, recovering, paused, succeeded, failed or cancelled; "
            "got {}",
            Quoted(word));
      }
    }
  }

  bool Admits(const v1::Job& job) const {
    const auto among = [](const std::vector<std::string>& words, const std::string& value) {
      return words.empty() || std::ranges::count(words, Lower(value), Lower) > 0;
    };
    const std::string own = Lower(job.spec().name());
    return among(owners, job.owner()) && among(states, v1::JobState_Name(job.state())) &&
           (own.find(Lower(name)) != own.npos || fnmatch(Lower(name).c_str(), own.c_str(), 0) == 0);
  }
};

void List(const JobFilter& filter, const Arguments& given) {
  filter.Check();
  const Client client = given.Connect();
  Listing listing(
      {"ID", "NAME", "STATE", "STEP", "RANKS", "RESTARTS", "SUBMITTED", "OWNER", "REASON"});
  for (const v1::Job& job :
       given.sweep.empty() ? client.Jobs() : JobsOfSweep(client, given.sweep)) {
    if (!filter.Admits(job)) continue;
    listing.Add(JobToJson(job),
                {std::to_string(job.id()), job.spec().name(), v1::JobState_Name(job.state()),
                 StepsOf(job), std::to_string(job.world_size()), std::to_string(job.restarts()),
                 LocalTime(job.submit_time()), OrDash(job.owner()), job.reason()});
  }
  listing.Print(given.format);
}

}  // namespace

void AddList(CLI::App& app, Arguments& arguments) {
  const auto filter = std::make_shared<JobFilter>();
  Command command(app, arguments, "list", "List the jobs");
  command->add_option("--owner", filter->owners, "Only those of these owners, as in ann,bob")
      ->type_name("NAME")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      ->add_option("--state", filter->states, "Only those in these states, as in running,pending")
      ->type_name("STATES")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      ->add_option("--name", filter->name,
                   "Only those whose names hold this text, or match this glob")
      ->type_name("TEXT");
  command->add_option("--sweep", arguments.sweep, "Only those of this job's sweep")
      ->type_name("ID");
  command.TakesFormat().Runs([filter](const Arguments& given) { List(*filter, given); });
}

}  // namespace muster
