#include <unistd.h>

#include <csignal>
#include <iostream>

#include "common/base/error.h"
#include "common/cli/program.h"
#include "jobctl/command.h"

namespace muster {
namespace {

void Detach(int /*signal*/) {
  constexpr std::string_view kMessage =
      "\ninterrupted; any submitted job goes on (`jobctl cancel` stops one)\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(130);
}

void Define(CLI::App& app, Arguments& arguments) {
  Check(std::signal(SIGINT, Detach) != SIG_ERR);
  app.require_subcommand(0, 1);
  app.fallthrough();
  app.add_option(
         "--config", arguments.config,
         "A coordinator's client.yaml. Default: $JOBCTL_CONFIG, then ~/.config/muster/client.yaml")
      ->type_name("FILE");
  for (const auto add :
       {AddUp,          AddDown,     AddPlan,    AddSubmit,      AddList,   AddStatus,
        AddEvents,      AddLogs,     AddMetrics, AddWait,        AddCancel, AddPause,
        AddResume,      AddPriority, AddExtend,  AddVerify,      AddDelete, AddUsage,
        AddPrune,       AddClean,    AddExport,  AddCheckpoints, AddScores, AddReport,
        AddNodes,       AddDrain,    AddForget,  AddDrill,       AddDoctor, AddWeb,
        AddCredentials, AddBackup,   AddRestore, AddKeys,        AddSchema, AddConnect}) {
    add(app, arguments);
  }
  app.callback([&app] {
    if (app.get_subcommands().empty()) {
      std::cerr << app.help();
      throw CLI::RuntimeError(ExitCode(ErrorKind::kInvalid));
    }
    if (!std::cout.flush()) FailSystem("write", "the output");
  });
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  muster::Arguments arguments;
  muster::RunProgram("jobctl", "Submits and watches jobs on a Muster cluster.", argc, argv,
                     [&](CLI::App& app) { muster::Define(app, arguments); });
}
