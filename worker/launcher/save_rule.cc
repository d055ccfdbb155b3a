#include "worker/launcher/save_rule.h"

#include <algorithm>
#include <functional>

#include "common/os/files.h"

namespace muster {
namespace {

constexpr double kShortPatience = 10;  // Both in seconds.
constexpr double kLongPatience = 120;

bool LacksLastFile(std::span<const FolderState> ranks) {
  std::set<std::string> open;
  for (const FolderState& rank : ranks) open.insert(rank.opened.begin(), rank.opened.end());
  for (const FolderState& rank : ranks) {
    for (const std::string& folder : rank.closed) open.erase(folder);
  }
  return !open.empty();
}

bool IsSilentWriter(const FolderState& rank) { return rank.expected > 0 && rank.written == 0; }

// A shared folder doesn't tell whose files it has, and only its last whole save tells how many to
// expect. Failing that, a save ends where the writing pauses longest.
bool MayLackASharer(const FolderState& folder) {
  if (folder.sharers == 1 || folder.written == 0 || folder.quiet_seconds >= kShortPatience ||
      (!folder.first_save && folder.written >= folder.expected))
    return false;
  const bool has_come_round = folder.repeats >= 1 || folder.bursts > folder.sharers ||
                              (folder.bursts >= 2 && folder.pending_seconds >= kShortPatience);
  return !has_come_round || folder.quiet_seconds < 0.8 * folder.longest_pause;
}

}  // namespace

void NoteWritten(const std::string& name, FolderState& state) {
  const fs::path path(name);
  const std::string folder = path.parent_path();
  const std::string file = path.filename();
  // torch.distributed.checkpoint.
  if (file.ends_with(".distcp")) state.opened.insert(folder);
  if (file == ".metadata") state.closed.insert(folder);
  // Transformers' Trainer.
  if (!path.parent_path().filename().string().starts_with("checkpoint-")) return;
  if (file == "training_args.bin") state.opened.insert(folder + "/");
  if (file == "trainer_state.json") state.closed.insert(folder + "/");
}

bool IsPlainlyUnfinished(std::span<const FolderState> ranks) {
  return LacksLastFile(ranks) || std::ranges::any_of(ranks, IsSilentWriter);
}

bool IsWholeSave(std::span<const FolderState> ranks) {
  const auto any = [&](const auto& holds) { return std::ranges::any_of(ranks, holds); };
  const auto most = [&](auto field) { return std::ranges::max(ranks, {}, field).*field; };
  if (most(&FolderState::written) == 0 || any(std::not_fn(&FolderState::steady)) ||
      LacksLastFile(ranks))
    return false;
  // Each doubt ends once the program has plainly moved on, or it would never get a checkpoint.
  const double pending = most(&FolderState::pending_seconds);
  if (pending >= kLongPatience) return true;
  if (any(MayLackASharer)) return false;
  if (any(IsSilentWriter)) return most(&FolderState::repeats) >= 2;
  if (any([](const FolderState& rank) { return rank.may_write && rank.written == 0; }))
    return pending >= kShortPatience || most(&FolderState::bursts) >= 2;
  if (any([](const FolderState& rank) { return rank.written < rank.expected; })) {
    return most(&FolderState::repeats) >= 1 ||
           !any([](const FolderState& rank) { return rank.quiet_seconds < kShortPatience; });
  }
  return true;
}

}  // namespace muster
