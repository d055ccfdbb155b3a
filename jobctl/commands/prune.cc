#include <unistd.h>

#include <iostream>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

struct PruneOptions {
  std::optional<std::string> owner;
  std::string older_than;
  bool yes = false;
};

// A job that succeeded has its result. Any other keeps what it would be resumed or exported from.
std::vector<int> PrunableOf(const v1::Job& job) {
  if (job.state() != v1::SUCCEEDED) return SurplusCheckpoints(ManifestsOf(job.checkpoints()), 1);
  std::vector<int> all;
  for (int index = job.checkpoints_size(); index-- > 0;) all.push_back(index);
  return all;
}

// With no ids, a user gets their own jobs, and an operator everyone's.
std::vector<v1::Job> Candidates(const Client& client, const PruneOptions& options,
                                const Arguments& given) {
  const std::optional<Seconds> age =
      options.older_than.empty() ? Seconds() : ParseDuration(options.older_than);
  if (!age)
    FailInvalid("--older-than must be a time such as 12h or 7d; got {}",
                Quoted(options.older_than));
  const v1::ClusterInfo cluster = client.Cluster();
  std::vector<v1::Job> jobs =
      given.sweep.empty() ? std::vector<v1::Job>() : JobsOfSweep(client, given.sweep);
  for (const std::string& word : given.jobs) jobs.push_back(client.Job(ParseJobId(word)));
  const bool named = !jobs.empty();
  if (!named) jobs = client.Jobs();
  std::erase_if(jobs, [&](const v1::Job& job) {
    const bool is_anothers =
        !named && cluster.caller().role() == "user" && job.owner() != cluster.caller().name();
    return (!HasEnded(job) && job.state() != v1::PAUSED) || PrunableOf(job).empty() ||
           is_anothers || job.owner() != options.owner.value_or(job.owner()) ||
           std::chrono::milliseconds(cluster.time() - job.end_time()) < *age;
  });
  return jobs;
}

bool Confirmed() {
  if (isatty(STDIN_FILENO) == 0) return false;
  std::cerr << "delete them? [y/N] ";
  std::string answer;
  std::getline(std::cin, answer);
  return Lower(Trim(answer)) == "y" || Lower(Trim(answer)) == "yes";
}

void Prune(const PruneOptions& options, const Arguments& given) {
  const Client client = given.Connect();
  Listing listing({"JOB", "NAME", "OWNER", "STATE", "STEPS TO DELETE", "SIZE"});
  Arguments chosen;
  std::set<int64_t> succeeded;
  uint64_t total = 0;
  for (const v1::Job& job : Candidates(client, options, given)) {
    v1::Job rest = job;
    std::vector<int64_t> steps;
    std::vector<std::string> words;
    for (const int index : PrunableOf(job)) {
      steps.insert(steps.begin(), job.checkpoints(index).manifest().loop().step());
      words.insert(words.begin(), std::to_string(steps.front()));
      rest.mutable_checkpoints()->DeleteSubrange(index, 1);
    }
    const uint64_t bytes = BytesOf(BlobsOf(job)) - BytesOf(BlobsOf(rest));
    total += bytes;
    chosen.jobs.push_back(std::to_string(job.id()));
    if (job.state() == v1::SUCCEEDED) succeeded.insert(job.id());
    listing.Add({{"id", job.id()},
                 {"name", job.spec().name()},
                 {"owner", OrNull(job.owner())},
                 {"steps", steps},
                 {"bytes", bytes}},
                {chosen.jobs.back(), job.spec().name(), OrDash(job.owner()),
                 v1::JobState_Name(job.state()), Join(words), FormatBytes(bytes)});
  }
  if (!chosen.jobs.empty() || given.format != "table") listing.Print(given.format);
  std::cout.flush();
  if (chosen.jobs.empty()) {
    std::cerr << "there is nothing to prune\n";
  } else if (options.yes || Confirmed()) {
    int code = 0;
    const auto done = ForEachJob(client, chosen, code, nullptr, [&](int64_t id) {
      client.Delete(id, /*checkpoints_only=*/true, /*keep_latest=*/!succeeded.contains(id));
    });
    std::cerr << std::format("pruned {}\n", Count(std::ssize(done), "job"));
    ExitIfFailed(code);
  } else {
    std::cerr << std::format("nothing was deleted; pass --yes to free these {}\n",
                             FormatBytes(total));
  }
}

}  // namespace

void AddPrune(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<PruneOptions>();
  Command command(
      app, arguments, "prune",
      "Show the checkpoints that stopped jobs can do without, and offer to delete them");
  command->add_option("--owner", options->owner, "Only this owner's jobs")->type_name("NAME");
  command
      ->add_option("--older-than", options->older_than,
                   "Only jobs that stopped this long ago, as in 7d")
      ->type_name("TIME");
  command->add_flag("-y,--yes", options->yes, "Delete them without asking");
  command.TakesJobs().TakesFormat().Runs(
      [options](const Arguments& given) { Prune(*options, given); });
}

}  // namespace muster
