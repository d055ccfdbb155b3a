#include <CLI/CLI.hpp>

#include "common/cli/program.h"
#include "worker/trainer/cli/commands.h"

int main(int argc, char** argv) {
  muster::RunProgram("muster-trainer", "Trains a model.", argc, argv, [](CLI::App& app) {
    app.require_subcommand(1);
    muster::AddRunCommand(app);
    muster::AddInspectCommand(app);
    muster::AddGenerateCommand(app);
    muster::AddMergeCommand(app);
    muster::AddScoreCommand(app);
    muster::AddLengthsCommand(app);
    muster::AddDevicesCommand(app);
    muster::AddRankCommand(app);
  });
}
