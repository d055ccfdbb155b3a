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
  const Client client = given.Connect();
  const std::vector<v1::Job> known =
      options.submission_id.empty() ? std::vector<v1::Job>() : client.Jobs();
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
  std::vector<int64_t> ids;
  for (size_t i = 0; i < jobs.size(); ++i) {
    ids.push_back(SubmitJob(client, jobs[i].spec, inputs[i], SubmissionIdOf(options, i), plans[i]));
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
