#include <iostream>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/hub/hub.h"
#include "common/job/layout_keys.h"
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

// Of a sweep's job, counting from 0. Empty if the user gave none.
std::string SubmissionIdOf(const SubmitOptions& options, size_t job) {
  if (options.submission_id.empty() || options.sweeps.empty()) return options.submission_id;
  return std::format("{}/{}", options.submission_id, job + 1);
}

// Those that a submission id may belong to. A user's ids are their own.
std::vector<v1::Job> EarlierJobs(const Client& client, const SubmitOptions& options) {
  if (options.submission_id.empty()) return {};
  const v1::Credential caller = client.Cluster().caller();
  std::vector<v1::Job> jobs = client.Jobs();
  std::erase_if(jobs, [&](const v1::Job& job) {
    return caller.role() == "user" && job.owner() != caller.name();
  });
  return jobs;
}

// A retry completes the sweep that it began.
std::string SweepName(const SubmitOptions& options, const std::vector<v1::Job>& known) {
  if (options.sweeps.empty()) return "";
  const auto first =
      std::ranges::find(known, Printable(SubmissionIdOf(options, 0)), &v1::Job::submission_id);
  return first != known.end() && !first->sweep().empty() ? first->sweep() : "sweep-" + RandomHex(4);
}

// The coordinator may reach a model that this machine can't, so that is no error.
void CheckModels(const std::vector<JobFile>& jobs, const std::vector<LocalInputs>& inputs) {
  std::set<std::string> checked;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const ModelSettings& model = jobs[i].settings.model;
    if (!checked
             .insert(
                 Json::array({model.from, model.revision, jobs[i].spec.model().lora().modules()})
                     .dump())
             .second)
      continue;
    try {
      if (const std::string why = CheckModelConfig(model, inputs[i]); !why.empty())
        std::cerr << std::format("note: the model's config wasn't checked: {}\n", OneLine(why));
    } catch (const Error& error) {
      FailInvalid("{}: model.from: {}", jobs[i].Where("model.from"), error.what());
    }
  }
}

void Submit(const SubmitOptions& options, const Arguments& given) {
  std::vector<JobFile> jobs = ExpandSweeps(options.file, given.overrides, options.sweeps);
  // Every job is checked before any is queued.
  std::vector<LocalInputs> inputs(jobs.size());
  std::ranges::transform(jobs, inputs.begin(), FindLocalInputs);
  for (const JobFile& job : jobs) RequireWholeReplicas(job.settings);
  if (options.dry_run) {
    CheckModels(jobs, inputs);
    for (size_t i = 0; i < jobs.size(); ++i) TakeDefaultLayout(nullptr, jobs[i], inputs[i]);
    for (const JobFile& job : jobs)
      std::cout << (jobs.size() > 1 ? "---\n" : "") << FormatYaml(SpecToJson(job.spec));
    return;
  }
  for (size_t i = 0; i < jobs.size(); ++i) AddAdapterBase(jobs[i].settings.model, inputs[i]);
  for (const JobFile& job : jobs) RequireSecrets(job.settings.program);
  const Client client = given.Connect();
  const std::vector<v1::Job> known = EarlierJobs(client, options);
  std::vector<std::string> plans(jobs.size());
  for (size_t i = 0; i < jobs.size(); ++i) {
    // A retry gets its job whatever has become of the workers, so it isn't planned again.
    if (std::ranges::count(known, Printable(SubmissionIdOf(options, i)), &v1::Job::submission_id) >
        0) {
      // The coordinator takes no `auto`, and ignores a repeat's layout.
      if (jobs[i].settings.picks_layout)
        jobs[i].Change([](v1::JobSpec& spec) { SetLayout(spec, {}); });
      continue;
    }
    plans[i] = SettleLayout([&] { return given.Connect(); }, jobs[i], inputs[i]);
    if (!plans[i].empty() && !given.follow) std::cerr << plans[i] << '\n';
  }
  const std::string sweep = SweepName(options, known);
  std::vector<int64_t> ids;
  for (size_t i = 0; i < jobs.size(); ++i) {
    v1::Job job;
    try {
      job =
          SubmitJob(client, jobs[i].spec, inputs[i], {SubmissionIdOf(options, i), plans[i], sweep});
    } catch (const Error& error) {
      if (ids.empty()) throw;
      Fail(error.kind(),
           "{}. Of the sweep's {} jobs, the first {} queued; `jobctl cancel --sweep {}` ends them",
           error.what(), jobs.size(), i == 1 ? "is" : std::format("{} are", i), ids[0]);
    }
    ids.push_back(job.id());
    std::cout << job.id() << '\n' << std::flush;
    if (job.cannot_fit())
      std::cerr << std::format("warning: job {} {}\n", job.id(), OneLine(job.reason()));
  }
  if (given.wait || given.follow) AwaitJobs(client, ids, given.follow);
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
