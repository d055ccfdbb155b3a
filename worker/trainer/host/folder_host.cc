#include "worker/trainer/host/folder_host.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

// The first of the variables that is set.
int NumberFrom(std::initializer_list<const char*> variables, int fallback, int min) {
  for (const char* variable : variables) {
    const auto text = GetEnv(variable);
    if (!text) continue;
    const auto number = ParseCount(*text);
    if (!number || *number < min || *number > 65535) {
      FailInvalid("{} is {}; it must be a whole number from {} to 65535", variable, Quoted(*text),
                  min);
    }
    return static_cast<int>(*number);
  }
  return fallback;
}

}  // namespace

Launcher Launcher::FromEnvironment() {
  Launcher launcher;
  // SLURM_NTASKS would also be set in a batch script's own shell, where no other rank exists.
  launcher.ranks = NumberFrom({"WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}, 1, 1);
  if (launcher.ranks == 1) return launcher;
  launcher.rank = NumberFrom({"RANK", "SLURM_PROCID"}, launcher.ranks, 0);
  launcher.local_rank = NumberFrom({"LOCAL_RANK", "SLURM_LOCALID"}, 0, 0);
  launcher.local_ranks = NumberFrom({"LOCAL_WORLD_SIZE"}, 1, 1);
  const auto host = GetEnv("MASTER_ADDR");
  if (!host || launcher.rank >= launcher.ranks) {
    FailInvalid(
        "with {} ranks, set MASTER_ADDR to rank 0's address and RANK to a number below {}, or use "
        "torchrun",
        launcher.ranks, launcher.ranks);
  }
  launcher.store = {.host = *host,
                    .port = NumberFrom({"MASTER_PORT"}, 29500, 1),
                    .serve = launcher.rank == 0 && GetEnv("TORCHELASTIC_USE_AGENT_STORE") != "True",
                    .prefix = "muster/" + GetEnv("TORCHELASTIC_RESTART_COUNT").value_or("0")};
  return launcher;
}

std::optional<v1::Placement> FolderHost::AwaitPlacement(int64_t generation) {
  if (generation > 0) return std::nullopt;
  v1::Placement placement;
  placement.set_generation(1);
  placement.set_rank(launcher_.rank);
  placement.set_world_size(launcher_.ranks);
  return placement;
}

void FolderHost::UpdateProgress(const std::function<void(v1::Progress&)>& change) {
  const std::scoped_lock lock(mutex_);
  const std::string before = progress_.detail();
  change(progress_);
  if (launcher_.rank != 0 || progress_.phase() != v1::FINISHING || progress_.detail() == before)
    return;
  if (before.empty()) line_.Finish();
  line_.Show(progress_.detail());
}

void FolderHost::Record(const v1::JournalEntry& entry) {
  if (entry.has_export_failed()) Fail(ErrorKind::kSystem, "{}", entry.export_failed());
  if (entry.has_part()) folder_.AddPart(entry.part(), launcher_.ranks, keep_);
  const std::scoped_lock lock(mutex_);
  if (entry.has_save_failed()) line_.Print("warning: " + entry.save_failed());
  if (entry.has_warning()) line_.Print("warning: " + entry.warning());
  if (entry.has_reading()) line_.Print(entry.reading());
  if (launcher_.rank != 0) return;
  if (entry.has_metrics()) {
    folder_.AddMetrics(entry.metrics());
    training_.Add(entry.metrics());
    line_.Show(training_.Describe(progress_.total_steps()));
  } else if (entry.has_result()) {
    line_.Finish();
    folder_.Finish(entry.result());
  }
}

}  // namespace muster
