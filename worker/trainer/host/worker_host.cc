#include "worker/trainer/host/worker_host.h"

#include <unistd.h>

#include <thread>

#include "common/base/error.h"
#include "common/os/process.h"
#include "common/records/records.h"

namespace muster {

// A generation's rendezvous keys go to the coordinator in our progress, and come back, with the
// other ranks' keys, in the placement.
class WorkerHost::Keys final : public Rendezvous {
 public:
  Keys(WorkerHost& host, int64_t generation) : host_(host), generation_(generation) {}

  void Set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(host_.mutex_);
    if (host_.progress_.generation() != generation_) return;
    (*host_.progress_.mutable_rendezvous())[key] = value;
    host_.SendProgress();
  }

  std::string Get(const std::string& key) override {
    std::unique_lock lock(host_.mutex_);
    host_.directed_.wait(lock, [&] { return Over() || Placement().rendezvous().contains(key); });
    if (Over()) throw std::runtime_error("the generation is over");
    return Placement().rendezvous().at(key);
  }

  bool Has(const std::string& key) override {
    const std::scoped_lock lock(host_.mutex_);
    return !Over() && Placement().rendezvous().contains(key);
  }

 private:
  const v1::Placement& Placement() const { return host_.directive_.placement(); }
  bool Over() const { return Placement().generation() != generation_; }

  WorkerHost& host_;
  int64_t generation_;
};

WorkerHost::WorkerHost(File socket) : socket_(std::move(socket)) {
  if (!socket_.Receive(setup_))
    FailInvalid("only muster-worker starts this command; use `muster-trainer run`");
  progress_.set_phase(v1::LOADING);
}

LocalJob WorkerHost::Job() const {
  const BlobStore store(setup_.blob_folder());
  const auto paths = [&](const auto& files) {
    std::vector<NamedPath> named;
    named.reserve(files.size());
    for (const v1::File& file : files)
      named.push_back({file.name(), store.PathOf(file.blob()), file.aligned(), file.corpus()});
    return named;
  };
  const v1::Launch& launch = setup_.launch();
  LocalJob job{.settings = SettingsOf(launch.spec()),
               .model = paths(launch.inputs().model()),
               .data = {paths(launch.inputs().train()), paths(launch.inputs().validation()),
                        paths(launch.inputs().test())},
               .cache = store,
               .from_storage = launch.from_storage(),
               .most_ranks = static_cast<int>(launch.spec().resources().ranks().max()),
               .peer_host = setup_.host(),
               .model_commit = launch.inputs().model_commit()};
  if (launch.inputs().has_score_tokenizer())
    job.score_tokenizer = paths(std::array{launch.inputs().score_tokenizer()})[0];
  if (launch.has_replay_to()) job.replay_to = launch.replay_to();
  if (launch.has_checkpoint()) job.checkpoint = {launch.checkpoint(), store};
  return job;
}

void WorkerHost::Start() {
  std::thread([this] {
    for (v1::Directive directive; socket_.Receive(directive);) {
      const std::scoped_lock lock(mutex_);
      directive_ = directive;
      directed_.notify_all();
    }
    // The worker is gone, so all that a command has started must go too.
    while (KillDescendants()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    _exit(1);
  }).detach();
  std::thread([this] {
    for (;; std::this_thread::sleep_for(std::chrono::milliseconds(500))) {
      const std::scoped_lock lock(mutex_);
      SendProgress();
    }
  }).detach();
}

std::optional<v1::Placement> WorkerHost::AwaitPlacement(int64_t generation) {
  std::unique_lock lock(mutex_);
  directed_.wait(lock, [&] {
    return directive_.placement().generation() > generation &&
           directive_.placement().world_size() > 0;
  });
  return directive_.placement();
}

bool WorkerHost::Superseded(int64_t generation) {
  const std::scoped_lock lock(mutex_);
  return directive_.placement().generation() > generation;
}

RendezvousPoint WorkerHost::RendezvousOf(int64_t generation) {
  return std::make_shared<Keys>(*this, generation);
}

void WorkerHost::UpdateProgress(const std::function<void(v1::Progress&)>& change) {
  const std::scoped_lock lock(mutex_);
  const auto before = NewsIn(progress_);
  change(progress_);
  // Anything else can wait for the next sign of life.
  if (before != NewsIn(progress_)) SendProgress();
}

void WorkerHost::Record(const v1::JournalEntry& entry) {
  v1::TrainerMessage message;
  *message.mutable_entry() = entry;
  const std::scoped_lock lock(mutex_);
  if (entry.has_part()) ++parts_recorded_;
  socket_.Send(message);
}

BlobStore WorkerHost::CheckpointStore(int64_t /*step*/, int /*ranks*/) { return ResultStore(); }

BlobStore WorkerHost::ResultStore() { return BlobStore(setup_.blob_folder()); }

bool WorkerHost::ReadyForPart() {
  const std::scoped_lock lock(mutex_);
  return directive_.parts_settled() >= parts_recorded_;
}

void WorkerHost::SendProgress() {
  v1::TrainerMessage message;
  *message.mutable_progress() = progress_;
  socket_.Send(message);
}

}  // namespace muster
