// Each adds one subcommand of muster-trainer.
#pragma once

#include <string_view>

#include "proto/cluster.pb.h"

namespace CLI {
class App;
}

namespace muster {

void AddRunCommand(CLI::App& app);
void AddInspectCommand(CLI::App& app);
void AddGenerateCommand(CLI::App& app);
void AddMergeCommand(CLI::App& app);
void AddScoreCommand(CLI::App& app);
// For jobctl.
void AddLengthsCommand(CLI::App& app);
// The two that muster-worker calls.
void AddDevicesCommand(CLI::App& app);
void AddRankCommand(CLI::App& app);

// This build, and its first GPU or else the processor. Without `threads`.
v1::Platform OwnPlatform();

}  // namespace muster
