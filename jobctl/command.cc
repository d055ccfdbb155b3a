#include "jobctl/command.h"

#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"

namespace muster {

int64_t ParseJobId(const std::string& text) {
  if (text.empty() || text.size() > 18 || text.find_first_not_of("0123456789") != text.npos)
    Fail(ErrorKind::kNotFound, "there is no job {}; an id is a number, as `jobctl list` shows",
         Quoted(text));
  return std::stoll(text);
}

std::vector<v1::Job> JobsOfSweep(const Client& client, const std::string& name) {
  const std::string sweep =
      name.starts_with("sweep-") ? name : client.Job(ParseJobId(name)).sweep();
  if (sweep.empty())
    Fail(ErrorKind::kNotFound, "job {} is of no sweep; name it without --sweep", name);
  std::vector<v1::Job> jobs = client.Jobs();
  std::erase_if(jobs, [&](const v1::Job& job) { return job.sweep() != sweep; });
  if (jobs.empty()) Fail(ErrorKind::kNotFound, "there is no sweep {}", Quoted(name));
  return jobs;
}

std::vector<int64_t> ForEachJob(const Client& client, const Arguments& given, int& exit_code,
                                const std::function<bool(const v1::Job&)>& suits,
                                const std::function<void(int64_t)>& action) {
  if (given.jobs.empty() && given.sweep.empty())
    FailInvalid("name a job's id, several, or --sweep ID");
  std::vector<int64_t> ids;
  const auto add = [&](int64_t id) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  };
  for (const std::string& word : given.jobs) add(ParseJobId(word));
  for (const v1::Job& job :
       given.sweep.empty() ? std::vector<v1::Job>() : JobsOfSweep(client, given.sweep)) {
    if (suits(job)) {
      add(job.id());
    } else {
      std::cerr << std::format("job {} is {}, and stays so\n", job.id(),
                               v1::JobState_Name(job.state()));
    }
  }
  std::vector<int64_t> done;
  for (const int64_t id : ids) {
    try {
      action(id);
      done.push_back(id);
    } catch (const Error& error) {
      if (ids.size() == 1 || error.kind() == ErrorKind::kUnreachable) throw;
      std::cerr << std::format("jobctl: {}\n", OneLine(error.what()));
      if (exit_code == 0) exit_code = ExitCode(error.kind());
    }
  }
  return done;
}

void ExitIfFailed(int exit_code) {
  if (exit_code != 0) throw CLI::RuntimeError(exit_code);
}

Command& Command::TakesJobs() {
  command_.add_option("ids", arguments_.jobs, "The jobs' ids")->type_name("ID");
  command_.add_option("--sweep", arguments_.sweep, "Every job of this job's sweep")
      ->type_name("ID");
  return *this;
}

Command& Command::TakesJob() {
  const auto parse = [&job = arguments_.job](const std::string& text) { job = ParseJobId(text); };
  command_.add_option_function<std::string>("id", parse, "The job's id")
      ->required()
      ->type_name("ID");
  return *this;
}

Command& Command::TakesFormat(const std::vector<std::string>& more) {
  std::vector<std::string> formats = {"table", "json", "yaml"};
  formats.insert(formats.end(), more.begin(), more.end());
  command_.add_option("-o,--output", arguments_.format, "The format")
      ->check(CLI::IsMember(formats));
  return *this;
}

Command& Command::TakesOverrides() {
  command_.add_option("--set", arguments_.overrides, "Override a key of the job file")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  return *this;
}

Command& Command::TakesStateFolder() {
  command_
      .add_option("--state-dir", arguments_.state_folder,
                  "The local cluster's folder. Default: ~/.local/state/muster")
      ->type_name("DIR");
  return *this;
}

Command& Command::TakesFollow(const std::string& help) {
  command_.add_flag("-f,--follow", arguments_.follow, help);
  return *this;
}

Command& Command::TakesWait() {
  command_.add_flag("--wait", arguments_.wait,
                    "Wait for the job to end; the exit code says how it did");
  return TakesFollow("Wait, showing events and progress");
}

void Command::Runs(const std::function<void(const Arguments&)>& action) {
  command_.callback([action, &arguments = arguments_] { action(arguments); });
}

}  // namespace muster
