#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <string>
#include <vector>

#include "common/base/units.h"
#include "jobctl/client.h"

namespace muster {

// The values of the options that several commands have. Only one command runs, so they can share.
struct Arguments {
  std::string config;
  int64_t job = 0;
  std::vector<std::string> jobs;  // Of a command that takes several, as is `sweep`.
  std::string sweep;
  std::string format = "table";
  std::vector<std::string> overrides;
  std::string state_folder;
  bool follow = false;
  bool wait = false;

  Client Connect() const { return Client(ConfigPath(config)); }
};

// Throws kNotFound for anything but a number.
int64_t ParseJobId(const std::string& text);

// `name` is the id of one of its jobs, or its `sweep` as JSON shows it.
std::vector<v1::Job> JobsOfSweep(const Client& client, const std::string& name);
// Runs `action` on each job that TakesJobs has named, and returns those for which it worked. Of a
// sweep it takes the jobs that it `suits`. One refusal doesn't keep the other jobs from their turn:
// it is printed, and `exit_code` becomes that of the first.
std::vector<int64_t> ForEachJob(const Client& client, const Arguments& given, int& exit_code,
                                const std::function<bool(const v1::Job&)>& suits,
                                const std::function<void(int64_t)>& action);
// Ends the program with that code, unless it is 0.
void ExitIfFailed(int exit_code);

// Declares one subcommand.
class Command {
 public:
  Command(CLI::App& app, Arguments& arguments, const std::string& name, const std::string& help)
      : command_(*app.add_subcommand(name, help)), arguments_(arguments) {}

  Command& TakesJob();
  Command& TakesJobs();
  Command& TakesFormat(const std::vector<std::string>& more = {});
  Command& TakesOverrides();
  Command& TakesStateFolder();
  Command& TakesFollow(const std::string& help);
  Command& TakesWait();
  // For a command's own options.
  CLI::App* operator->() const { return &command_; }
  void Runs(const std::function<void(const Arguments&)>& action);

 private:
  CLI::App& command_;
  Arguments& arguments_;
};

// One in each file of commands/.
void AddUp(CLI::App& app, Arguments& arguments);
void AddDown(CLI::App& app, Arguments& arguments);
void AddSubmit(CLI::App& app, Arguments& arguments);
void AddPlan(CLI::App& app, Arguments& arguments);
void AddList(CLI::App& app, Arguments& arguments);
void AddStatus(CLI::App& app, Arguments& arguments);
void AddEvents(CLI::App& app, Arguments& arguments);
void AddLogs(CLI::App& app, Arguments& arguments);
void AddMetrics(CLI::App& app, Arguments& arguments);
void AddWait(CLI::App& app, Arguments& arguments);
void AddCancel(CLI::App& app, Arguments& arguments);
void AddPause(CLI::App& app, Arguments& arguments);
void AddPriority(CLI::App& app, Arguments& arguments);
void AddUsage(CLI::App& app, Arguments& arguments);
void AddPrune(CLI::App& app, Arguments& arguments);
void AddForget(CLI::App& app, Arguments& arguments);
void AddExtend(CLI::App& app, Arguments& arguments);
void AddVerify(CLI::App& app, Arguments& arguments);
void AddResume(CLI::App& app, Arguments& arguments);
void AddClean(CLI::App& app, Arguments& arguments);
void AddDelete(CLI::App& app, Arguments& arguments);
void AddExport(CLI::App& app, Arguments& arguments);
void AddCheckpoints(CLI::App& app, Arguments& arguments);
void AddScores(CLI::App& app, Arguments& arguments);
void AddReport(CLI::App& app, Arguments& arguments);
void AddNodes(CLI::App& app, Arguments& arguments);
void AddDrain(CLI::App& app, Arguments& arguments);
void AddDrill(CLI::App& app, Arguments& arguments);
void AddDoctor(CLI::App& app, Arguments& arguments);
void AddWeb(CLI::App& app, Arguments& arguments);
void AddCredentials(CLI::App& app, Arguments& arguments);
void AddBackup(CLI::App& app, Arguments& arguments);
void AddRestore(CLI::App& app, Arguments& arguments);
void AddKeys(CLI::App& app, Arguments& arguments);
void AddSchema(CLI::App& app, Arguments& arguments);
void AddConnect(CLI::App& app, Arguments& arguments);

}  // namespace muster
