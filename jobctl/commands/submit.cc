#include <iostream>

#include "common/plan/layout_keys.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/output.h"
#include "jobctl/planning.h"
#include "jobctl/submission.h"
#include "jobctl/sweep.h"

namespace muster {
namespace {

struct SubmitOptions {
  std::string file;
  std::string submission_id;
  std::vector<std::string> sweeps;
  bool dry_run = false;
};

void Submit(const SubmitOptions& options, const Arguments& given) {
  std::vector<JobFile> jobs = ExpandSweeps(options.file, given.overrides, options.sweeps);
  // Every job is checked before any is queued.
  std::vector<LocalInputs> inputs(jobs.size());
  std::ranges::transform(jobs, inputs.begin(), FindLocalInputs);
  for (const JobFile& job : jobs) RequireWholeTeams(job.spec);
  if (options.dry_run) {
    for (const JobFile& job : jobs)
      std::cout << (jobs.size() > 1 ? "---\n" : "") << FormatYaml(SpecToJson(job.spec));
    return;
  }
  const Client client = given.Connect();
  std::vector<std::string> plans;
  for (size_t i = 0; i < jobs.size(); ++i) {
    plans.push_back(SettleLayout([&] { return given.Connect(); }, jobs[i], inputs[i]));
    if (!plans.back().empty() && !given.follow) std::cerr << plans.back() << '\n';
  }
  std::vector<int64_t> ids;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const bool numbered = !options.sweeps.empty() && !options.submission_id.empty();
    ids.push_back(SubmitJob(client, jobs[i].spec, inputs[i],
                            options.submission_id + (numbered ? std::format("/{}", i + 1) : ""),
                            plans[i]));
    std::cout << ids.back() << '\n' << std::flush;
  }
  if (!given.wait && !given.follow) return;
  int first_failure = 0;
  for (const int64_t id : ids) {
    try {
      AwaitJob(client, id, std::nullopt, given.follow);
    } catch (const CLI::RuntimeError& outcome) {
      if (first_failure == 0) first_failure = outcome.get_exit_code();
    }
  }
  if (first_failure != 0) throw CLI::RuntimeError(first_failure);
}

}  // namespace

void AddSubmit(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<SubmitOptions>();
  Command command(app, arguments, "submit", "Queue a job, and print its id");
  command->add_option("file", options->file, "The job file")->required()->type_name("FILE");
  command->add_flag("--dry-run", options->dry_run,
                    "Check the file, print it with its defaults, and submit nothing");
  command->add_option("--submission-id", options->submission_id,
                      "Submitting again with the same id gives the same job");
  command
      ->add_option("--sweep", options->sweeps,
                   "Queue a job for each value; several sweeps give every combination")
      ->type_name("KEY=A,B,C")
      ->allow_extra_args(false);
  command.TakesOverrides().TakesWait().Runs(
      [options](const Arguments& given) { Submit(*options, given); });
}

}  // namespace muster
