#include "worker/agent/rank_runner.h"

#include <google/protobuf/util/message_differencer.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/progress_line.h"
#include "common/job/settings.h"
#include "common/os/memory.h"
#include "common/records/records.h"
#include "worker/agent/last_words.h"
#include "worker/agent/trainer_process.h"
#include "worker/agent/uploader.h"

namespace muster {
namespace {

v1::Failure MakeFailure(v1::Failure::Kind kind, const std::string& message) {
  v1::Failure failure;
  failure.set_kind(kind);
  failure.set_message(Printable(message));
  return failure;
}

std::vector<v1::Blob> NeededBlobs(const v1::Launch& launch) {
  std::vector<v1::Blob> blobs;
  if (launch.has_checkpoint()) blobs = BlobsOf(launch.checkpoint());
  for (const v1::File& file : FilesOf(launch.inputs())) blobs.push_back(file.blob());
  return blobs;
}

}  // namespace

RankRunner::RankRunner(WorkerContext& context, const v1::Assignment& assignment)
    : context_(context),
      assignment_(assignment),
      without_secrets_(assignment.start()),
      wakeup_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "an event"),
      placement_(assignment.placement()) {
  status_.set_job(assignment.job());
  status_.set_launch(assignment.launch());
  status_.set_tag(assignment.tag());
  thread_ = std::jthread(std::bind_front(&RankRunner::Run, this));
}

bool RankRunner::Runs(const v1::Assignment& assignment) const {
  // A coordinator of an earlier release gives no tag.
  return assignment.tag().empty() || assignment_.tag().empty() ||
         assignment.tag() == assignment_.tag();
}

void RankRunner::Direct(const v1::Placement& placement) {
  const std::scoped_lock lock(mutex_);
  placement_ = placement;
  Wake();
}

v1::RankStatus RankRunner::Status() const {
  const std::scoped_lock lock(mutex_);
  v1::RankStatus status = status_;
  status.mutable_progress()->set_work_done(status.progress().work_done() + outputs_);
  return status;
}

void RankRunner::Run(const std::stop_token& stop) {
  std::optional<v1::Failure> failure;
  bool has_slot = false;
  try {
    MakeFolder(context_.cache.store().folder());
    PinInputs();
    const bool here = std::ranges::all_of(NeededBlobs(assignment_.start()),
                                          std::bind_front(&BlobStore::Has, context_.cache.store()));
    if (!here) failure = FetchInputs(stop);
    has_slot = !failure && TakeSlot(stop);
    if (has_slot) failure = Supervise(stop, /*checked=*/!here);
  } catch (const std::exception& error) {
    // None of the job's code runs in the worker.
    failure = MakeFailure(v1::Failure::NODE_FAULT, error.what());
  }
  if (has_slot) context_.slot_busy[assignment_.slot()] = false;
  if (failure && !stop.stop_requested()) {
    failure->set_message(without_secrets_(failure->message()));
    spdlog::warn("job {}: {}", assignment_.job(), failure->message());
    v1::JournalEntry entry;
    *entry.mutable_failure() = *failure;
    context_.journal.Add(Stamped(entry));
  }
  if (std::error_code error; IsCommand(assignment_.start().spec()))
    fs::remove_all(WorkFolder(), error);
  done_ = true;
}

fs::path RankRunner::WorkFolder() const {
  return context_.trainer.work_folder / std::format("{}-{}-{:x}", assignment_.job(),
                                                    assignment_.launch(),
                                                    std::hash<std::string>()(assignment_.tag()));
}

bool RankRunner::TakeSlot(const std::stop_token& stop) {
  const auto deadline = Clock::now() + std::chrono::minutes(1);
  while (!stop.stop_requested()) {
    if (!context_.slot_busy.at(assignment_.slot()).exchange(true)) return true;
    if (Clock::now() > deadline)
      Fail(ErrorKind::kSystem, "the last process in slot {} can't be killed; see dmesg",
           assignment_.slot());
    SleepFor(std::chrono::milliseconds(2), stop);
  }
  return false;
}

void RankRunner::PinInputs() {
  using enum BlobCache::Afterwards;
  const v1::Launch& launch = assignment_.start();
  for (const v1::File& file : FilesOf(launch.inputs()))
    input_pins_.push_back(context_.cache.Keep(file.blob(), kCache));
  if (!launch.has_checkpoint()) return;
  checkpoint_pins_.push_back(context_.cache.Keep(launch.checkpoint().index(), kCache));
  for (const v1::BlobSource& shard : launch.copies())
    checkpoint_pins_.push_back(context_.cache.Keep(shard.blob(), kRemove));
}

std::optional<v1::Failure> RankRunner::FetchInputs(const std::stop_token& stop) {
  // Returns why not, if there is no sound copy anywhere.
  const auto fetch = [&](const v1::BlobSource& source,
                         const std::string& name) -> std::optional<std::string> {
    try {
      context_.cache.Fetch(source, stop, [&](uint64_t done) {
        const std::scoped_lock lock(mutex_);
        status_.mutable_progress()->set_detail(DescribeTransfer(name, done, source.blob().size()));
      });
      return std::nullopt;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kDamaged) throw;
      return error.what();
    }
  };
  const v1::Launch& launch = assignment_.start();
  for (const v1::File& file : FilesOf(launch.inputs())) {
    v1::BlobSource source;
    *source.mutable_blob() = file.blob();
    if (fetch(source, file.name())) {
      return MakeFailure(
          v1::Failure::PERMANENT,
          std::format("the coordinator's copy of {} is missing or damaged, and no worker or mirror "
                      "has another; submit the job again, which uploads it, or restore a backup",
                      file.name()));
    }
  }
  if (!launch.has_checkpoint()) return std::nullopt;
  std::vector<v1::BlobSource> sources(launch.copies().begin(), launch.copies().end());
  *sources.emplace_back().mutable_blob() = launch.checkpoint().index();
  for (const v1::BlobSource& source : sources) {
    if (const auto cause = fetch(source, "the checkpoint,"))
      return MakeFailure(v1::Failure::BAD_CHECKPOINT, *cause);
  }
  return std::nullopt;
}

std::optional<v1::Failure> RankRunner::Supervise(const std::stop_token& stop, bool checked) {
  const TrainerOptions& options = context_.trainer;
  v1::TrainerSetup setup;
  *setup.mutable_launch() = assignment_.start();
  setup.set_blob_folder(context_.cache.store().folder().string());
  setup.set_gpu(options.gpus ? assignment_.slot() : -1);
  setup.set_threads(options.threads);
  setup.set_host(options.host);
  setup.set_work_folder(WorkFolder().string());
  setup.set_setup_folder(options.setup_folder.string());
  setup.set_job(assignment_.job());

  Uploader uploader(context_, [this] { Wake(); });
  std::optional<v1::Failure> last_words;
  const auto on_message = [&](const v1::TrainerMessage& message) {
    v1::JournalEntry entry = message.entry();
    if (entry.has_warning()) entry.set_warning(without_secrets_(entry.warning()));
    if (entry.has_result()) {
      for (std::string& name : *entry.mutable_result()->mutable_unkept())
        name = without_secrets_(name);
    }
    if (message.has_progress()) {
      TakeProgress(message.progress());
    } else if (entry.has_failure()) {
      last_words = entry.failure();  // Reported once the process is gone and its output is in.
    } else if (entry.has_part() || entry.has_result()) {
      uploader.Add(Stamped(entry));
    } else {
      context_.journal.Add(Stamped(entry));
    }
  };
  // For recovery.max_silence, printing is work.
  const auto on_output = [this] {
    const std::scoped_lock lock(mutex_);
    if (IsCommand(assignment_.start().spec()) && status_.progress().work_done() > 0) ++outputs_;
  };
  const TrainerProcess::Listener listener{on_message, std::bind_front(&RankRunner::Log, this),
                                          on_output};
  const std::vector<v1::Blob> unchecked =
      checked ? std::vector<v1::Blob>() : NeededBlobs(setup.launch());
  const int64_t kills_before = ReadMemory().kills;
  std::unique_ptr<TrainerProcess> started;
  const auto start = [&] {
    started = std::make_unique<TrainerProcess>(context_.spare.Take(), setup, listener);
  };
  // The trainer loads while its files are hashed. Until they pass, it is neither heard nor placed.
  if (!context_.cache.store().VerifyDuring(unchecked, start)) {
    started.reset();
    v1::LogLine line;
    line.set_text("a cached file was damaged; fetching it again");
    Log(line);
    if (auto failure = FetchInputs(stop)) return failure;
    start();
  }
  TrainerProcess& process = *started;
  spdlog::info("job {}: started a trainer in slot {}, pid {}", assignment_.job(),
               assignment_.slot(), process.pid());
  {
    const std::scoped_lock lock(mutex_);
    status_.set_pid(process.pid());
    status_.mutable_progress()->set_phase(v1::LOADING);
  }
  context_.journal.Hurry();

  const std::stop_callback on_stop(stop, [this] { Wake(); });
  for (v1::Directive sent;;) {
    eventfd_t ignored = 0;
    eventfd_read(wakeup_.descriptor(), &ignored);
    if (stop.stop_requested()) return std::nullopt;
    v1::Directive directive;
    directive.set_parts_settled(uploader.PartsSettled());
    {
      const std::scoped_lock lock(mutex_);
      *directive.mutable_placement() = placement_;
    }
    if (!google::protobuf::util::MessageDifferencer::Equals(directive, sent))
      process.Send(sent = directive);
    if (const auto end = process.Poll(wakeup_)) {
      const bool killed = end->ends_with("SIGKILL");
      // For a command, it is the program that is killed, and the trainer that says so.
      const bool starved = (killed || (last_words && last_words->message().ends_with("SIGKILL"))) &&
                           ReadMemory().kills > kills_before;
      if (starved)
        return MakeFailure(v1::Failure::NODE_FAULT, "the system killed it for lack of memory");
      const char* hint = killed ? " (by a person, or for lack of memory)" : "";
      return last_words ? Explain(process, *last_words, stop)
                        : MakeFailure(v1::Failure::CRASH, "the trainer " + *end + hint);
    }
  }
}

v1::Failure RankRunner::Explain(const TrainerProcess& process, v1::Failure failure,
                                const std::stop_token& stop) const {
  if (!IsCommand(assignment_.start().spec())) return failure;
  AddLastWords(process.LastLines(), failure);
  // The coordinator takes the first failure that it hears of for the cause.
  if (BlamesPeer(process.LastLines())) SleepFor(std::chrono::seconds(3), stop);
  return failure;
}

void RankRunner::TakeProgress(const v1::Progress& progress) {
  // A rank of a divided model reads the checkpoint only once it is placed, after standing by.
  // A command does so once it has met its peers.
  if (progress.phase() >= (IsCommand(assignment_.start().spec()) ? v1::TRAINING : v1::JOINING))
    checkpoint_pins_.clear();
  const std::scoped_lock lock(mutex_);
  if (NewsIn(progress) != NewsIn(status_.progress())) context_.journal.Hurry();
  *status_.mutable_progress() = progress;
}

void RankRunner::Log(v1::LogLine line) {
  v1::JournalEntry entry;
  *entry.mutable_log() = std::move(line);
  entry.mutable_log()->set_time(UnixMilliseconds());
  {
    const std::scoped_lock lock(mutex_);
    entry.set_generation(placement_.generation());
    entry.mutable_log()->set_rank(placement_.rank());
  }
  context_.journal.Add(Stamped(entry));
}

v1::JournalEntry RankRunner::Stamped(v1::JournalEntry entry) const {
  entry.set_job(assignment_.job());
  entry.set_launch(assignment_.launch());
  entry.set_tag(assignment_.tag());
  return entry;
}

void RankRunner::Wake() const { eventfd_write(wakeup_.descriptor(), 1); }

}  // namespace muster
