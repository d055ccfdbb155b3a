#include "worker/launcher/command_rank.h"

#include <sys/wait.h>

#include <thread>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/os/address.h"
#include "common/os/archive.h"
#include "common/os/process.h"
#include "common/records/records.h"
#include "worker/launcher/checkpoint_folder.h"
#include "worker/launcher/metrics_file.h"
#include "worker/launcher/user_program.h"
#include "worker/trainer/parallel/store_server.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr auto kPoll = 50ms;

class CommandRank {
 public:
  explicit CommandRank(WorkerHost& host)
      : host_(host),
        setup_(host.setup()),
        settings_(SettingsOf(setup_.launch().spec())),
        store_(setup_.blob_folder()),
        scratch_(setup_.work_folder()),
        working_(scratch_ / "folder"),
        saves_((working_ / settings_.checkpoint.folder).lexically_normal()) {}

  void Run() {
    Unpack();
    CheckpointFolder folder(saves_, scratch_, store_);
    host_.UpdateProgress([](v1::Progress& progress) {
      progress.set_phase(v1::STANDBY);
      progress.set_has_state(true);
    });
    AwaitGeneration();
    if (!placement_.save_and_stop()) {
      if (const auto master = Meet(); master && !Supervise(*master, folder)) return;
      AwaitGeneration();
    }
    if (placement_.save_and_stop() && SaveAndStop(folder)) AwaitGeneration();
    Report(v1::Failure::STATE_LOST, "the command was stopped with nothing new saved");
  }

 private:
  void Unpack() const {
    const v1::Launch& launch = setup_.launch();
    UnpackArchive(store_.PathOf(launch.inputs().folder().blob()), working_);
    if (launch.has_checkpoint()) {
      fs::remove_all(saves_);
      UnpackArchive(store_.PathOf(launch.checkpoint().shards().at(0)), saves_);
    }
    MakeFolder(saves_);
  }

  void AwaitGeneration() {
    placement_ = host_.AwaitPlacement(placement_.generation()).value_or(v1::Placement());
    host_.UpdateProgress([&](v1::Progress& progress) {
      progress.set_generation(placement_.generation());
      progress.set_phase(placement_.save_and_stop() ? v1::SAVING : v1::JOINING);
      progress.clear_rendezvous();
    });
  }

  bool Superseded() const { return host_.Superseded(placement_.generation()); }

  // Returns the store's address once every rank has unpacked, so that none waits alone in the
  // program for a peer's download. Nothing if the generation ends first.
  std::optional<Address> Meet() {
    const auto keys = std::get<0>(host_.RendezvousOf(placement_.generation()));
    if (placement_.rank() == 0) server_ = ServeStore(setup_.host(), 0);
    keys->Set(std::to_string(placement_.rank()), Address{setup_.host(), server_.port}.ToString());
    try {
      for (int rank = 1; rank < placement_.world_size(); ++rank) keys->Get(std::to_string(rank));
      return Address::Parse(keys->Get("0"));
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  }

  // Each rank has a folder and a GPU of its own, so to the program each is alone on its node.
  std::map<std::string, std::string> Variables(const Address& master) const {
    const std::string rank = std::to_string(placement_.rank());
    const std::string size = std::to_string(placement_.world_size());
    std::map<std::string, std::string> variables = {
        {"RANK", rank},
        {"GROUP_RANK", rank},
        {"ROLE_RANK", rank},
        {"LOCAL_RANK", "0"},
        {"WORLD_SIZE", size},
        {"GROUP_WORLD_SIZE", size},
        {"ROLE_WORLD_SIZE", size},
        {"LOCAL_WORLD_SIZE", "1"},
        {"ROLE_NAME", "default"},
        {"MASTER_ADDR", master.host},
        {"MASTER_PORT", std::to_string(master.port)},
        {"TORCHELASTIC_USE_AGENT_STORE", "True"},
        {"TORCHELASTIC_RUN_ID", std::to_string(setup_.job())},
        {"TORCHELASTIC_RESTART_COUNT", std::to_string(setup_.launch().restarts())},
        {"TORCHELASTIC_MAX_RESTARTS", std::to_string(settings_.recovery.max_restarts)},
        {"OMP_NUM_THREADS", std::to_string(setup_.threads())},
        {"PYTHONUNBUFFERED", "1"},
        {"PWD", working_},
        {"MUSTER_CHECKPOINT_DIR", saves_},
        {"MUSTER_METRICS", scratch_ / "metrics.jsonl"}};
    const std::vector<std::string> cards = Split(GetEnv("CUDA_VISIBLE_DEVICES").value_or(""), ",");
    const int gpu = setup_.gpu();
    variables["CUDA_VISIBLE_DEVICES"] = gpu < 0                   ? ""
                                        : gpu < std::ssize(cards) ? cards[gpu]
                                                                  : std::to_string(gpu);
    // Gloo would otherwise listen at the host's name, which may be loopback or face the Internet.
    if (const auto interface = GetEnv("MUSTER_INTERFACE");
        interface && !GetEnv("GLOO_SOCKET_IFNAME"))
      variables["GLOO_SOCKET_IFNAME"] = *interface;
    return variables;
  }

  // Returns true when the generation ends, and false if the program fails first.
  bool Supervise(const Address& master, CheckpointFolder& folder) {
    metrics_ = std::make_unique<MetricsFile>(scratch_ / "metrics.jsonl");
    program_ = std::make_unique<UserProgram>(settings_.command, working_, Variables(master));
    host_.UpdateProgress([](v1::Progress& progress) {
      progress.set_phase(v1::TRAINING);
      progress.set_work_done(1);
    });
    for (; !Superseded(); std::this_thread::sleep_for(kPoll)) {
      const std::optional<int> status = program_->Poll();
      PassOnMetrics(/*ended=*/status.has_value());
      if (status) return Conclude(*status, folder);
      SaveIfDue(folder);
    }
    return true;
  }

  bool Conclude(int status, CheckpointFolder& folder) {
    if (status == 0) {
      v1::JournalEntry entry;
      v1::Result& result = *entry.mutable_result();
      result.set_ranks(placement_.world_size());
      if (placement_.rank() == 0) {
        if (!SaveOnceThereIsRoom(folder)) return true;
        *result.add_outputs() = MakeFile(kCheckpointArchive, folder.saved());
      }
      Record(entry);
      return true;
    }
    // A peer that was told to stop a moment before us takes our program down with it.
    for (auto waited = 0ms; waited < 500ms && !Superseded(); waited += kPoll)
      std::this_thread::sleep_for(kPoll);
    if (Superseded()) return true;
    // A shell exits with these for a program that this machine lacks or can't run.
    const bool no_program =
        WIFEXITED(status) && (WEXITSTATUS(status) == 126 || WEXITSTATUS(status) == 127);
    Report(no_program ? v1::Failure::NODE_FAULT : v1::Failure::CRASH,
           "the command " + DescribeExit(status));
    return false;
  }

  // A full disk is no reason to run a finished program again. False if the generation ends first.
  bool SaveOnceThereIsRoom(CheckpointFolder& folder) {
    for (; !Superseded(); std::this_thread::sleep_for(1s)) {
      try {
        folder.Save();
        return true;
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::kSystem) throw;
        WarnOnce(
            std::format("the finished checkpoint folder waits to be packed: {}", error.what()));
      }
    }
    return false;
  }

  void PassOnMetrics(bool ended) {
    while (PassOn(metrics_->Read(ended)) && ended) {
    }
  }

  // Returns whether there is more.
  bool PassOn(MetricsFile::News news) {
    v1::JournalEntry entry;
    for (v1::StepMetrics& row : news.rows) {
      row.set_ranks(placement_.world_size());
      *entry.mutable_metrics() = row;
      Record(entry);
    }
    if (news.total_steps > 0)
      host_.UpdateProgress(
          [&](v1::Progress& progress) { progress.set_total_steps(news.total_steps); });
    if (!news.complaint.empty())
      WarnOnce("a line of MUSTER_METRICS was passed over: " + news.complaint);
    return news.more;
  }

  void SaveIfDue(CheckpointFolder& folder) {
    const auto start = Clock::now();
    if (start < no_save_before_) return;
    try {
      folder.Look();
      // A folder of thousands of files would otherwise cost the program a core.
      no_save_before_ = start + 20 * (Clock::now() - start);
      if (!folder.Unsaved()) return;
      if (placement_.rank() == 1)
        WarnOnce("rank 1 wrote to its checkpoint folder, but only rank 0's is kept");
      if (placement_.rank() != 0 || !host_.ReadyForPart()) return;
      if (folder.Restless())
        WarnOnce(
            "the checkpoint folder can't be copied, as a file in it is always open or changing; "
            "keep logs elsewhere");
      if (folder.SaveIfSteady()) SendPart(folder);
    } catch (const Error& error) {
      no_save_before_ = Clock::now() + 30s;
      WarnOnce(std::format("can't copy the checkpoint folder: {}", error.what()));
    }
  }

  // Returns false if rank 0 has no sound state of its folder to send.
  bool SaveAndStop(CheckpointFolder& folder) {
    const bool saves = placement_.rank() == 0;
    bool sound = true;
    if (program_) {
      // SIGTERM in the middle of a save would leave half a file.
      for (const auto end = Clock::now() + 10s; saves && Clock::now() < end;
           std::this_thread::sleep_for(kPoll)) {
        folder.Look();
        if (folder.Steady()) break;
      }
      const bool was_steady = folder.Steady();
      const bool graceful = program_->Terminate(30s);
      PassOnMetrics(/*ended=*/true);
      sound = graceful || (was_steady && !folder.Look());
    }
    if (!saves) return true;
    if (sound) folder.Save();
    if (folder.HasSaved()) SendPart(folder);
    return folder.HasSaved();
  }

  void SendPart(const CheckpointFolder& folder) {
    v1::JournalEntry entry;
    v1::CheckpointPart& part = *entry.mutable_part();
    part.set_format_version(kCheckpointFormat);
    *part.mutable_index() = store_.Add(R"({"archive": "zip"})");
    *part.mutable_shard() = folder.saved();
    Record(entry);
  }

  void WarnOnce(const std::string& text) {
    if (!warned_.insert(text.substr(0, 30)).second) return;
    v1::JournalEntry entry;
    entry.set_warning(Printable(text));
    Record(entry);
  }

  void Report(v1::Failure::Kind kind, const std::string& message) {
    v1::JournalEntry entry;
    entry.mutable_failure()->set_kind(kind);
    entry.mutable_failure()->set_message(message);
    Record(entry);
  }

  void Record(v1::JournalEntry& entry) {
    entry.set_generation(placement_.generation());
    host_.Record(entry);
  }

  WorkerHost& host_;
  const v1::TrainerSetup& setup_;
  JobSettings settings_;
  const BlobStore store_;
  const fs::path scratch_;
  const fs::path working_;
  const fs::path saves_;

  v1::Placement placement_;
  StoreServer server_;
  std::unique_ptr<MetricsFile> metrics_;
  std::unique_ptr<UserProgram> program_;
  Clock::time_point no_save_before_;
  std::set<std::string> warned_;  // By how they start.
};

}  // namespace

void RunCommandRank(WorkerHost& host) {
  UserProgram::PrepareParent();
  host.Start();
  CommandRank(host).Run();
}

}  // namespace muster
