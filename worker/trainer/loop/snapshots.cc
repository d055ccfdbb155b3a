#include "worker/trainer/loop/snapshots.h"

#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>

#include "common/base/error.h"
#include "common/os/memory.h"
#include "common/os/process.h"
#include "common/plan/estimate.h"
#include "common/records/snapshots.h"
#include "worker/trainer/kernels/memory.h"
#include "worker/trainer/loop/catch_up.h"

namespace muster {
namespace {

// Outside the pool, which would never give it back. It is touched now, so that what is paid only
// once isn't taken for the cost of a snapshot.
void MakeRoom(at::Tensor& room, int64_t bytes) {
  if (room.defined() && room.numel() == bytes) return;
  room.reset();
  room = LazyZeros(bytes, at::kByte);
  constexpr int64_t kPage = 4096;
  for (int64_t i = 0; i < bytes; i += kPage) static_cast<volatile char*>(room.data_ptr())[i] = 0;
}

std::optional<v1::SnapshotShares> LatestAmong(const std::vector<v1::Progress>& lists) {
  std::vector<v1::SnapshotShares> held;
  for (const v1::Progress& list : lists)
    held.insert(held.end(), list.snapshots().begin(), list.snapshots().end());
  return LatestWholeSnapshot(held);
}

}  // namespace

void Snapshots::Begin(const v1::Placement& placement, GroupOptions world) {
  StopCopying();
  link_.reset();
  active_ = false;
  placement_ = placement;
  options_ = std::move(world);
  options_.device = at::kCPU;
  options_.name = "snapshots";
  options_.interrupted = [this, superseded = options_.interrupted] {
    return stopping_ || superseded();
  };
  // A copy in the background is no reason to think that training waits.
  waiting_ = std::exchange(options_.waiting, [](bool) {});
  for (Slot& slot : slots_) {
    // Predictions come after the last step, and need no new snapshot.
    if (rank_.IsPlaced() && rank_.HasState() && !slot.held.shares().empty() &&
        slot.held.step() == rank_.state().loop().step() && rank_.state().StepsAreDone())
      slot.progress.findings = rank_.state().findings();
  }
}

bool Snapshots::Restore(const Pulse& pulse) {
  const std::vector<v1::Progress> lists = ListAll();
  const std::optional<v1::SnapshotShares> latest = LatestAmong(lists);
  if (!latest) return false;
  ScatteredShares scattered{.holders = std::vector<std::vector<int>>(latest->ranks())};
  std::pair<int64_t, int> furthest(-1, 0);  // The most predictions, and a rank that has them.
  for (int rank = 0; rank < std::ssize(lists); ++rank) {
    for (const v1::SnapshotShares& held : lists[rank].snapshots()) {
      if (!IsSameSnapshot(held, *latest)) continue;
      for (const int share : held.shares()) scattered.holders.at(share).push_back(rank);
      furthest = std::max(furthest, {held.predictions(), rank});
    }
  }
  Progress own;
  for (const Slot& slot : slots_) {
    if (!IsSameSnapshot(slot.held, *latest)) continue;
    own = slot.progress;
    for (int i = 0; i < slot.held.shares_size(); ++i)
      scattered.own[slot.held.shares(i)] = slot.shares[i];
  }
  rank_.state().AdoptFromSnapshot(ProgressFrom(rank_.world(), furthest.second, own),
                                  [&](std::span<const StateBuffer> state) {
                                    scattered.layouts = LayoutsOf(state, latest->ranks());
                                    waiting_(true);
                                    const auto end = c10::make_scope_exit([&] { waiting_(false); });
                                    GatherState(Link(), scattered, state, pulse);
                                  });
  v1::JournalEntry entry;
  entry.set_generation(placement_.generation());
  entry.set_restored_step(latest->step());
  host_.Record(entry);
  spdlog::info("took the snapshot of step {} from the ranks' memory", latest->step());
  return true;
}

std::string Snapshots::Arrange() {
  // Once this returns, every rank's state is whole, and none needs what is let go of below.
  const std::optional<v1::SnapshotShares> latest = LatestAmong(ListAll());
  const bool offered = !placement_.keepers().empty();
  const std::string shortage = offered ? WhyTheyDoNotFit() : "";
  const bool able = offered && shortage.empty();
  active_ = able && (placement_.world_size() > 1 || placement_.hand_over());
  if (!active_) slots_ = {};
  next_ = latest && IsSameSnapshot(slots_[0].held, *latest) ? 1 : 0;
  host_.UpdateProgress([&](v1::Progress& progress) { progress.set_takes_snapshots(able); });
  Report();
  if (shortage.empty() || placement_.world_size() == 1) return "";
  return shortage + "; so if a rank dies, the job goes back to its last checkpoint";
}

bool Snapshots::IsReady() {
  if (!active_) return false;
  if (copy_.valid() && copy_.wait_for(Seconds(0)) == std::future_status::ready) copy_.get();
  return !copy_.valid() && Clock::now() >= due_;
}

Seconds Snapshots::Take() {
  const auto start = Clock::now();
  const TrainingState& state = rank_.state();
  const std::vector<StateBuffer> buffers = state.Buffers();
  const std::vector<ShareLayout> layouts = LayoutsOf(buffers, placement_.world_size());
  std::vector<int64_t> sizes;
  for (const int share : SharesToHold()) sizes.push_back(layouts[share].bytes());

  Slot& slot = slots_.at(std::exchange(next_, 1 - next_));
  slot.held.Clear();
  slot.shares.clear();
  MakeRoom(slot.own, sizes[0]);
  const auto roomy = Clock::now();
  layouts[placement_.rank()].CopyTo(slot.own);
  const Seconds copying = Clock::now() - roomy;
  slot.progress = {state.loop(), state.findings()};
  slot.held.set_generation(placement_.generation());
  slot.held.set_step(state.loop().step());
  slot.held.set_ranks(placement_.world_size());
  slot.held.add_shares(placement_.rank());
  slot.shares = {slot.own};
  copy_ = std::async(std::launch::async, [this, &slot, sizes, start, copying] {
    // The less of the last two, since one that something else held up says little of the next.
    const Seconds cost = copying + Copy(slot, sizes);
    const Seconds period(SnapshotPeriod(std::min(cost, std::exchange(last_cost_, cost)).count()));
    due_ = start + std::chrono::round<Clock::duration>(period);
    Report();
  });
  return Clock::now() - start;
}

void Snapshots::TakeNow() {
  if (!active_) return;
  AwaitCopy();
  const v1::SnapshotShares& last = slots_.at(1 - next_).held;
  if (last.generation() == placement_.generation() && last.step() == rank_.state().loop().step())
    return;
  rank_.world().Confirm();
  Take();
}

void Snapshots::AwaitCopy() {
  if (!copy_.valid()) return;
  waiting_(true);
  const auto end = c10::make_scope_exit([&] { waiting_(false); });
  copy_.get();
}

std::vector<int> Snapshots::SharesToHold() const {
  std::vector<int> shares = {placement_.rank()};
  for (int rank = 0; rank < placement_.world_size(); ++rank) {
    if (rank != placement_.rank() && placement_.keepers(rank) == placement_.rank())
      shares.push_back(rank);
  }
  return shares;
}

std::vector<ShareLayout> Snapshots::LayoutsOf(std::span<const StateBuffer> state, int ranks) const {
  std::vector<ShareLayout> layouts;
  for (MeshCoordinate owner{rank_.coordinate().layout, 0, ranks}; owner.rank < ranks; ++owner.rank)
    layouts.emplace_back(state, rank_.place().partition(), owner);
  return layouts;
}

std::vector<v1::Progress> Snapshots::ListAll() const {
  v1::Progress own;
  for (const Slot& slot : slots_) {
    if (slot.held.shares().empty()) continue;
    (*own.add_snapshots() = slot.held)
        .set_predictions(slot.progress.findings.predictions.batches_size());
  }
  std::vector<v1::Progress> lists;
  for (const std::string& bytes : rank_.world().AllGatherBytes(own.SerializeAsString()))
    Check(lists.emplace_back().ParseFromString(bytes));
  return lists;
}

// Linux would grant the memory, and kill a rank later. So the ranks of each machine add up what
// they will come to need, and compare that with what it has, and with what is free now.
std::string Snapshots::WhyTheyDoNotFit() const {
  const Estimate& plan = rank_.state().plan();
  const double needed = plan.snapshot_bytes / 2 * static_cast<double>(SharesToHold().size());
  double held = 0;
  for (const Slot& slot : slots_) {
    for (const at::Tensor& share : slot.shares) held += static_cast<double>(share.numel());
  }
  const double beside = plan.host_bytes + (rank_.device().is_cpu() ? plan.memory_bytes : 0);
  const MemoryReading memory = ReadMemory();
  enum : uint8_t { kMachine, kNeeded, kHeld, kBeside, kTotal, kFree };
  const RankTable table = rank_.world().AllGather(
      {static_cast<double>(std::hash<std::string>()(MachineId()) >> 11), needed, held, beside,
       static_cast<double>(memory.bytes), static_cast<double>(memory.free_bytes)});
  for (size_t rank = 0; rank < table.size(); ++rank) {
    RankTable here;
    std::ranges::copy_if(table, std::back_inserter(here),
                         [&](const auto& row) { return row[kMachine] == table[rank][kMachine]; });
    const double room = std::min(table[rank][kTotal] - Total(here, kBeside),
                                 table[rank][kFree] + Total(here, kHeld));
    if (table[rank][kTotal] > 0 && Total(here, kNeeded) > room) {
      return std::format(
          "snapshots need {} of host memory on the machine of rank {}, which can spare {}",
          FormatBytes(std::llround(Total(here, kNeeded))), rank,
          FormatBytes(std::llround(std::max(room, 0.0))));
    }
  }
  return "";
}

Group& Snapshots::Link() { return link_ ? *link_ : link_.emplace(options_); }

Seconds Snapshots::Copy(Slot& slot, const std::vector<int64_t>& sizes) {
  const c10::InferenceMode no_autograd;
  Group& link = Link();
  if (link.size() == 1) return {};
  const std::vector<int> shares = SharesToHold();
  Group::Counts sent(link.size());
  Group::Counts received(link.size());
  sent[placement_.keepers(link.rank())] = sizes[0];
  for (size_t i = 1; i < shares.size(); ++i) received[shares[i]] = sizes[i];
  // If this is abandoned it may yet write to its tensor, so the slot gets that only at the end.
  at::Tensor kept = std::exchange(slot.kept, {});
  MakeRoom(kept, c10::sum_integers(received));
  link.Confirm();  // So that a wait for a slower rank isn't counted.
  const auto start = Clock::now();
  link.Finish(link.StartExchangeInto(kept, slot.own, sent, received));
  slot.kept = kept;
  const std::vector<at::Tensor> by_rank = kept.split_with_sizes(received);
  for (const int share : shares | std::views::drop(1)) {
    slot.shares.push_back(by_rank[share]);
    slot.held.add_shares(share);
  }
  return Clock::now() - start;
}

void Snapshots::StopCopying() {
  stopping_ = true;
  if (copy_.valid()) std::exchange(copy_, {}).wait();
  stopping_ = false;
}

// With no steps in it, this changes seldom, so a report that is late is still true.
void Snapshots::Report() const {
  host_.UpdateProgress([&](v1::Progress& progress) {
    progress.clear_snapshots();
    for (const Slot& slot : slots_) {
      if (!slot.held.shares().empty()) (*progress.add_snapshots() = slot.held).clear_step();
    }
  });
}

}  // namespace muster
