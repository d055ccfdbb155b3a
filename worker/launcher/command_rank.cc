#include "worker/launcher/command_rank.h"

#include <sys/wait.h>

#include <algorithm>
#include <thread>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/os/archive.h"
#include "common/os/process.h"
#include "common/records/records.h"
#include "worker/launcher/command_progress.h"
#include "worker/launcher/setup.h"
#include "worker/launcher/user_program.h"
#include "worker/trainer/parallel/store_server.h"

namespace muster {

// What a rank tells the others in each round. All decide alike from the same round.
struct RankState {
  FolderState folder;
  bool ready = false;      // To pack and send a part; or, in the round after packing, that it did.
  bool finished = false;   // Its program has exited with 0, by itself.
  bool stopping = false;   // It has been told to save and stop,
  bool impatient = false;  // some time ago.
  bool graceful = false;   // Its program ended in good order when it was told to.
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, host, port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankPlace, store, machine, card, folder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FolderState, steady, intact, may_write, written, expected,
                                   bursts, repeats, quiet_seconds, pending_seconds, sharers,
                                   first_save, longest_pause, opened, closed, removed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankState, folder, ready, finished, stopping, impatient,
                                   graceful)

namespace {

using namespace std::chrono_literals;
using Round = std::vector<RankState>;

constexpr auto kPoll = 50ms;

// Unwinds the rank, which then reports this.
struct RankFailure : std::runtime_error {
  RankFailure(v1::Failure::Kind kind, const std::string& message)
      : std::runtime_error(message), kind(kind) {}
  v1::Failure::Kind kind;
};

RankFailure StoppedUnsaved() {
  return {v1::Failure::STATE_LOST, "the command was stopped with nothing new saved"};
}

RankFailure Exited(const std::string& who, int status) {
  // A shell exits with these for a program that this machine lacks or can't run.
  const bool no_program =
      WIFEXITED(status) && (WEXITSTATUS(status) == 126 || WEXITSTATUS(status) == 127);
  return {no_program ? v1::Failure::NODE_FAULT : v1::Failure::CRASH,
          who + " " + DescribeExit(status)};
}

std::vector<FolderState> FoldersOf(const Round& round) {
  std::vector<FolderState> folders(round.size());
  std::ranges::transform(round, folders.begin(), &RankState::folder);
  return folders;
}

bool AreIntact(const Round& round) {
  return std::ranges::all_of(FoldersOf(round), &FolderState::intact);
}

class CommandRank {
 public:
  explicit CommandRank(WorkerHost& host)
      : host_(host),
        launch_(host.setup().launch()),
        settings_(SettingsOf(launch_.spec())),
        store_(host.setup().blob_folder()),
        scratch_(host.setup().work_folder()),
        working_(scratch_ / "folder", settings_),
        saves_(working_.CheckpointPath(), scratch_, store_,
               [this](const fs::path& name) {
                 return setup_ && setup_->IsOwnLink(working_.CheckpointPath() / name);
               }),
        progress_(host) {}

  void Run() {
    try {
      Prepare();
      progress_.AwaitGeneration();
      Meet();
      Restore();
      Exchange({});  // No program may start in a folder that another rank is still filling.
      if (!stopping_since_) StartProgram();
      Supervise();
    } catch (const RankFailure& failure) {
      v1::JournalEntry entry;
      entry.mutable_failure()->set_kind(failure.kind);
      entry.mutable_failure()->set_message(failure.what());
      progress_.Record(entry);
    }
  }

 private:
  bool HasOwnFolder() const { return rank_ == group_.first; }

  void Prepare() {
    variables_ = JobVariables(host_.setup(), settings_);
    UnpackArchive(store_.PathOf(launch_.inputs().folder().blob()), working_.path());
    if (!settings_.program.setup.empty()) {
      progress_.SetPhase(v1::LOADING, "running its setup");
      setup_.emplace(settings_.program, host_.setup().setup_folder(), working_.path());
      if (const int status = setup_->Make(variables_); status != 0)
        throw Exited("its setup, which sees only the files that it or setup.files names,", status);
      setup_->AddTo(variables_);
    }
    progress_.SetPhase(v1::STANDBY);
  }

  // Returns once every rank is prepared, so that none waits alone in the program for a peer's
  // download.
  void Meet() {
    const v1::Placement placement = progress_.placement();
    if (placement.save_and_stop()) throw StoppedUnsaved();
    rank_ = placement.rank();
    RankPlace own = OwnPlace(host_.setup());
    if (rank_ == 0) server_ = ServeStore(own.store.host, 0);
    own.store.port = server_.port;
    const auto keys = std::get<0>(host_.RendezvousOf(placement.generation()));
    const std::vector<uint8_t> bytes = nlohmann::json::to_msgpack(own);
    keys->Set(std::to_string(rank_), {bytes.begin(), bytes.end()});
    try {
      for (int rank = 0; rank < placement.world_size(); ++rank)
        places_.push_back(nlohmann::json::from_msgpack(keys->Get(std::to_string(rank))));
    } catch (const std::runtime_error&) {
      progress_.AwaitGeneration();
      throw StoppedUnsaved();
    }
    group_ = GroupOf(rank_, places_, settings_.program.like_torchrun);
    rounds_ = std::make_unique<StoreRounds>(places_[0].store.host, places_[0].store.port, rank_,
                                            placement.world_size());
  }

  void Restore() {
    if (!HasOwnFolder()) return;
    if (launch_.has_checkpoint()) {
      const std::vector<RankFiles> checkpoint = FilesByRank(launch_.checkpoint());
      std::set<int> own;
      for (int rank = 0; rank < std::ssize(checkpoint); ++rank) {
        // If there are fewer ranks than before, rank 0 takes care of the others' files.
        if (rank < std::ssize(places_) ? rank >= rank_ && rank < rank_ + group_.size : rank_ == 0)
          own.insert(rank);
      }
      saves_.Restore(checkpoint, own);
    }
    if (setup_)
      setup_->LinkInto(working_.path(), std::bind_front(&WorkingFolder::IsForResults, &working_));
    saves_.Adopt(/*owns_what_is_there=*/rank_ == 0 && !launch_.has_checkpoint(), group_.size);
    working_.NoteStart();
  }

  void StartProgram() {
    const WorkingFolder shared(fs::path(places_[group_.first].folder) / "folder", settings_);
    Variables variables = RankVariables(host_.setup(), rank_, places_, group_);
    variables.insert({{"PWD", shared.path()},
                      {"MUSTER_CHECKPOINT_DIR", shared.CheckpointPath()},
                      {"MUSTER_METRICS", scratch_ / "metrics.jsonl"}});
    variables.merge(variables_);
    progress_.Begin(scratch_ / "metrics.jsonl", HasOwnFolder() ? &working_ : nullptr);
    program_.emplace(settings_.command, shared.path(), variables);
  }

  // Call it often. It notices the program's end, and the coordinator's word to stop.
  void Attend() {
    const std::optional<int> status = program_ ? program_->Poll() : std::nullopt;
    const bool has_just_ended = status && !std::exchange(ended_, true);
    progress_.Poll(/*ended=*/has_just_ended);
    finished_ |= has_just_ended && *status == 0 && !terminated_;
    if (has_just_ended && *status != 0 && !stopping_since_) {
      // A peer that was told to stop a moment before us takes our program down with it.
      for (auto waited = 0ms; waited < 500ms && !progress_.Superseded(); waited += kPoll)
        std::this_thread::sleep_for(kPoll);
      if (!progress_.Superseded()) throw Exited("the command", *status);
    }
    if (!progress_.Superseded()) return;
    progress_.AwaitGeneration();
    if (!progress_.placement().save_and_stop() || stopping_since_) throw StoppedUnsaved();
    stopping_since_ = Clock::now();
  }

  void AttendFor(Clock::duration time) {
    for (const auto end = Clock::now() + time; Attend(), Clock::now() < end;)
      std::this_thread::sleep_for(std::min<Clock::duration>(kPoll, end - Clock::now()));
  }

  Round Exchange(const RankState& own) {
    std::optional<std::vector<std::vector<uint8_t>>> messages;
    for (auto pause = 0ms; !messages; pause = std::min(2 * pause + 1ms, kPoll)) {
      if (pause > 0ms) AttendFor(pause);
      try {
        if (pause == 0ms) rounds_->Offer(nlohmann::json::to_msgpack(own));
        messages = rounds_->Collect();
      } catch (const std::runtime_error&) {
        AttendFor(10s);  // If rank 0 has died, the coordinator has a better reason, and ends us.
        throw RankFailure(v1::Failure::CRASH,
                          "lost contact with rank 0; check the network between the nodes");
      }
    }
    Round round;
    for (const auto& message : *messages) round.push_back(nlohmann::json::from_msgpack(message));
    return round;
  }

  FolderState LookAtSaves() {
    if (!HasOwnFolder()) return {.may_write = false, .quiet_seconds = 1e9};
    try {
      FolderState state = saves_.Look();
      if (state.quiet_seconds == 0) progress_.NoteWork();
      if (state.pending_seconds > 300) {
        progress_.WarnOnce(
            "the checkpoint folder can't be copied, as a file in it is always open or changing, or "
            "a save never ends; keep logs elsewhere");
      }
      return state;
    } catch (const Error& error) {
      progress_.WarnOnce(std::format("can't copy the checkpoint folder: {}", error.what()));
      return {.steady = false, .intact = false};
    }
  }

  void MarkWhole(const Round& round) {
    std::set<std::string> removed;
    for (const RankState& rank : round)
      removed.insert(rank.folder.removed.begin(), rank.folder.removed.end());
    saves_.MarkWhole(removed);
  }

  [[noreturn]] void Supervise() {
    for (bool unsent = false;;) {
      const auto start = Clock::now();
      const RankState own{.folder = LookAtSaves(),
                          .ready = host_.ReadyForPart() && start >= no_pack_before_,
                          .finished = finished_,
                          .stopping = stopping_since_.has_value(),
                          .impatient = start - stopping_since_.value_or(start) > 11s};
      // A folder of thousands of files would otherwise cost the program a core.
      const auto pause = kPoll + 20 * (Clock::now() - start);
      const Round round = Exchange(own);
      if (std::ranges::all_of(round, &RankState::finished)) Finish();
      const bool is_whole = IsWholeSave(FoldersOf(round));
      if (is_whole) MarkWhole(round);
      unsent |= is_whole;
      const bool settled = is_whole || AreIntact(round);
      // SIGTERM in the middle of a save would leave half of it.
      const bool stops = std::ranges::all_of(round, &RankState::stopping) &&
                         (settled || std::ranges::any_of(round, &RankState::impatient));
      if (unsent && settled && (stops || std::ranges::all_of(round, &RankState::ready)) && Pack()) {
        unsent = false;
        // A part would commit the checkpoint and end us, before the program has had its say.
        if (!stopping_since_) SendPart();
      }
      if (stops) Stop();
      AttendFor(pause);
    }
  }

  // Returns whether every rank has packed its part of one save.
  bool Pack() {
    std::optional<v1::CheckpointPart> part;
    try {
      part = HasOwnFolder() ? saves_.Pack(std::max<size_t>(256 / places_.size(), 16)) : EmptyPart();
    } catch (const Error& error) {
      no_pack_before_ = Clock::now() + 30s;
      progress_.WarnOnce(std::format("can't copy the checkpoint folder: {}", error.what()));
    }
    if (!std::ranges::all_of(Exchange({.ready = part.has_value()}), &RankState::ready) || !part)
      return false;
    part_ = std::move(*part);
    part_.mutable_loop()->set_step(++parts_packed_);
    return true;
  }

  v1::CheckpointPart EmptyPart() const {
    v1::CheckpointPart part;
    *part.mutable_shard() = PackIntoStore({}, scratch_, store_);
    return part;
  }

  void SendPart() {
    v1::JournalEntry entry;
    v1::CheckpointPart& part = *entry.mutable_part() = part_;
    part.set_format_version(kCommandCheckpointFormat);
    *part.mutable_index() = store_.Add(R"({"archive": "zip"})");
    progress_.Record(entry);
  }

  [[noreturn]] void Stop() {
    terminated_ = true;
    const bool graceful = !program_ || finished_ || program_->Terminate(30s);
    progress_.Poll(/*ended=*/true);
    Exchange({});  // Ranks that share a folder have all stopped writing to it.
    const Round round = Exchange({.folder = LookAtSaves(), .graceful = graceful});
    const bool wrote_in_good_order =
        std::ranges::any_of(round, [](const RankState& rank) { return rank.folder.written > 0; }) &&
        !IsPlainlyUnfinished(FoldersOf(round)) &&
        std::ranges::all_of(round, [&](const RankState& rank) {
          return rank.graceful || (rank.folder.written == 0 && !settings_.program.like_torchrun);
        });
    if (wrote_in_good_order) MarkWhole(round);
    if (wrote_in_good_order || AreIntact(round)) Pack();
    if (parts_packed_ > 0) {
      SendPart();
      progress_.AwaitGeneration();
    }
    throw StoppedUnsaved();
  }

  [[noreturn]] void Finish() {
    progress_.Poll(/*ended=*/true);
    MarkWhole(
        Exchange({.folder = HasOwnFolder() ? saves_.Look(/*at_the_end=*/true) : FolderState()}));
    // A pause that comes now begins a new generation, in which the result must be sent again.
    for (;; progress_.AwaitGeneration()) {
      progress_.SetPhase(v1::FINISHING, "sending its results");
      v1::JournalEntry entry;
      *entry.mutable_result() = GatherResult();
      progress_.Record(entry);
    }
  }

  // A full disk is no reason to run a finished program again.
  v1::Result GatherResult() {
    for (;; std::this_thread::sleep_for(1s)) {
      v1::Result result;
      result.set_ranks(static_cast<int>(places_.size()));
      try {
        if (!HasOwnFolder()) return result;
        if (rank_ == 0 || saves_.OwnsAnything())
          *result.add_outputs() = MakeFile(CheckpointArchiveName(rank_), saves_.PackWhole());
        working_.Gather(rank_, saves_, scratch_, store_, result);
        return result;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kSystem) throw;
        progress_.WarnOnce(
            std::format("the finished checkpoint folder waits to be packed: {}", error.what()));
      }
    }
  }

  WorkerHost& host_;
  const v1::Launch& launch_;
  const JobSettings settings_;
  const BlobStore store_;
  const fs::path scratch_;
  WorkingFolder working_;
  CheckpointFolder saves_;
  CommandProgress progress_;
  std::optional<Setup> setup_;
  Variables variables_;

  int rank_ = 0;  // These five are set by Meet.
  std::vector<RankPlace> places_;
  LocalGroup group_;
  StoreServer server_;
  std::unique_ptr<StoreRounds> rounds_;

  std::optional<UserProgram> program_;
  bool ended_ = false;
  bool finished_ = false;
  bool terminated_ = false;
  std::optional<Clock::time_point> stopping_since_;
  v1::CheckpointPart part_;  // The last that all ranks packed.
  int64_t parts_packed_ = 0;
  Clock::time_point no_pack_before_;
};

}  // namespace

void RunCommandRank(WorkerHost& host) {
  UserProgram::PrepareParent();
  host.Start();
  CommandRank(host).Run();
}

}  // namespace muster
