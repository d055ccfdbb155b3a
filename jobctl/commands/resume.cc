#include <iostream>

#include "common/base/error.h"
#include "common/hub/hub.h"
#include "common/job/job_file.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/planning.h"
#include "jobctl/submission.h"

namespace muster {
namespace {

struct ResumeOptions {
  std::string folder;
  bool with_secrets = false;
};

// Someone else's job must not get this shell's secrets by accident.
void AddSecrets(const Client& client, const v1::Job& job, const ResumeOptions& options,
                const Arguments& given, v1::ResumeRequest& request) {
  const bool revises = std::ranges::all_of(given.overrides, [](const std::string& each) {
    return MendsProgram(each) || IsRevisable(each);
  });
  const JobSettings settings =
      revises ? ReviseJob(job.spec(), given.overrides).settings : SettingsOf(job.spec());
  if (settings.program.secrets.empty() ||
      (!options.with_secrets && client.Cluster().caller().name() != job.owner()))
    return;
  for (const std::string& name : settings.program.secrets) {
    if (const auto value = SecretFromShell(name)) (*request.mutable_secrets())[name] = *value;
  }
}

void ResumeOne(const Client& client, int64_t id, const ResumeOptions& options,
               const Arguments& given) {
  const v1::Job job = client.Job(id);
  v1::ResumeRequest request;
  request.set_job(id);
  request.mutable_overrides()->Assign(given.overrides.begin(), given.overrides.end());
  if (AwaitsHub(SettingsOf(job.spec()), job.inputs())) request.set_hub_token(HubToken());
  if (IsCommand(job.spec())) AddSecrets(client, job, options, given, request);
  if (!options.folder.empty()) {
    if (!IsCommand(job.spec()))
      FailInvalid("job {} is no command, so --folder means nothing to it", id);
    *request.mutable_folder() = UploadFolder(client, ListWorkingFolder(options.folder));
  }
  SettleLayout(client, request);
  const int64_t step = client.Resume(request).step();
  if (!request.plan().empty()) std::cerr << request.plan() << '\n';
  std::cerr << std::format("job {} goes on after step {}\n", id, step);
}

void Resume(const ResumeOptions& options, const Arguments& given) {
  const Client client = given.Connect();
  const auto is_stopped = [](const v1::Job& job) {
    return job.state() == v1::PAUSED || job.state() == v1::FAILED || job.state() == v1::CANCELLED;
  };
  int code = 0;
  const std::vector<int64_t> resumed = ForEachJob(
      client, given, code, is_stopped, [&](int64_t id) { ResumeOne(client, id, options, given); });
  if (given.wait || given.follow) AwaitJobs(client, resumed, given.follow);
  ExitIfFailed(code);
}

}  // namespace

void AddResume(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<ResumeOptions>();
  Command command(app, arguments, "resume",
                  "Queue paused, failed or cancelled jobs again, from their last checkpoints");
  command
      ->add_option("--folder", options->folder,
                   "Send a command this working folder, with mended code")
      ->type_name("DIR");
  command->add_flag("--with-secrets", options->with_secrets,
                    "Give someone else's command this shell's values of its secrets");
  command.TakesJobs().TakesOverrides().TakesWait().Runs(
      [options](const Arguments& given) { Resume(*options, given); });
}

}  // namespace muster
