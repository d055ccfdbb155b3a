#include "coordinator/server/engine.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/base/waiting.h"
#include "common/os/process.h"
#include "common/records/records.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

core::Time Now() {
  return {std::chrono::duration_cast<core::Duration>(Clock::now().time_since_epoch()),
          UnixMilliseconds()};
}

// The core must never record a checkpoint or result whose blobs aren't on disk.
void RequireBlobs(const BlobStore& blobs, v1::JournalEntry& entry) {
  const auto is_here = std::bind_front(&BlobStore::Has, &blobs);
  if (entry.has_part() &&
      !(std::ranges::all_of(BlobsOf(entry.part()), is_here) && is_here(entry.part().index()))) {
    entry.set_save_failed(
        std::format("a part of step {} went missing after its upload", entry.part().loop().step()));
  }
  if (std::ranges::any_of(FilesOf(entry.result()),
                          [&](const v1::File& file) { return !blobs.Has(file.blob()); })) {
    entry.mutable_failure()->set_message("the exported model went missing after its upload");
  }
}

// As in core::WorkerReport. A worker gives up only after asking us, so a damaged copy has been set
// aside by now.
std::set<int64_t> FindIncomplete(const core::Cluster& cluster, const BlobStore& blobs,
                                 const v1::Report& report) {
  std::set<int64_t> jobs;
  for (const v1::JournalEntry& entry : report.journal()) {
    if (entry.failure().kind() != v1::Failure::BAD_CHECKPOINT || !cluster.Has(entry.job()))
      continue;
    const auto& checkpoints = cluster.Job(entry.job()).checkpoints();
    if (!checkpoints.empty() &&
        !std::ranges::all_of(BlobsOf(checkpoints.rbegin()->manifest()),
                             [&](const v1::Blob& blob) { return blobs.Has(blob); }))
      jobs.insert(entry.job());
  }
  return jobs;
}

core::Cluster Recall(Database& database) {
  const core::StoredState stored = database.Load();  // Before the clock is read, as it may be slow.
  return {stored, Now(), {.own_machine = MachineId()}};
}

void LogEvents(std::span<const v1::Event> events) {
  for (const v1::Event& event : events) {
    if (event.id() != 0) continue;  // An old one, from a backup.
    const std::string subject = event.job() != 0
                                    ? std::format("job {} {}", event.job(), event.kind())
                                : event.nodes().empty() ? "cluster"
                                                        : "node";
    spdlog::info("{}: {}", subject, MessageWithAuthor(event));
  }
}

template <typename Row>
std::vector<Row> AllPages(std::mutex& mutex, const auto& page_after) {
  for (std::vector<Row> rows;;) {
    const std::scoped_lock lock(mutex);
    const std::vector<Row> page = page_after(rows.empty() ? 0 : rows.back().id());
    if (page.empty()) return rows;
    rows.insert(rows.end(), page.begin(), page.end());
  }
}

}  // namespace

Engine::Engine(Database database, const BlobStore& blobs)
    : blobs_(blobs),
      database_(std::move(database)),
      cluster_(Recall(database_)),
      driver_(std::bind_front(&Engine::Drive, this)) {}

void Engine::Apply(const core::Input& input, const core::Actor& by) {
  const std::scoped_lock lock(mutex_);
  ApplyLocked(input, by);
}

v1::Job Engine::Submit(const core::SubmitJob& submit, const core::Actor& by) {
  const std::scoped_lock lock(mutex_);
  for (const v1::File& file : FilesOf(submit.inputs)) {
    if (!blobs_.Has(file.blob()))
      Fail(ErrorKind::kRefused, "{} has not been uploaded; submit again", file.name());
  }
  return cluster_.Job(ApplyLocked(submit, by).submitted_job);
}

std::pair<v1::Job, bool> Engine::Restore(const core::RestoreJob& restore, const core::Actor& by) {
  const std::scoped_lock lock(mutex_);
  for (const v1::Blob& blob : BlobsOf(restore.backup.job())) {
    if (!blobs_.Has(blob))
      Fail(ErrorKind::kRefused, "blob {:.12} has not been uploaded; restore again", blob.sha256());
  }
  const core::Effects effects = ApplyLocked(restore, by);
  // The history is in the database now.
  for (const v1::Blob& blob : restore.backup.history()) litter_.blobs.insert(blob.sha256());
  const bool is_new = std::ranges::any_of(
      effects.rows.events, [](const v1::Event& event) { return event.kind() == "restored"; });
  return {cluster_.Job(effects.submitted_job), !is_new};
}

v1::Job Engine::Resume(const core::ResumeJob& resume, const core::Actor& by) {
  const std::scoped_lock lock(mutex_);
  const v1::Job& job = cluster_.Job(resume.job);
  if (resume.folder && !blobs_.Has(resume.folder->blob()))
    Fail(ErrorKind::kRefused, "the folder has not been uploaded; resume again");
  const core::Secrets kept = database_.SecretsOf(job.id());
  // The core has the better answer for someone who may not resume the job at all.
  const bool may_steer = by.is_operator || by.name == job.owner();
  for (const std::string& name : Split(resume.revised.value_or(job.spec()).secrets(), "\n")) {
    if (!may_steer || kept.contains(name) || resume.secrets.contains(name)) continue;
    Fail(ErrorKind::kRefused,
         "the cluster no longer has job {}'s secret {}; set it in your shell and resume again{}",
         job.id(), name, by.name == job.owner() ? "" : ", with --with-secrets");
  }
  ApplyLocked(resume, by);
  return job;
}

void Engine::Attach(const v1::Hello& hello, WorkerLink& link) {
  const std::scoped_lock lock(mutex_);
  // The reply must go to the new stream, and only once the core has accepted the worker.
  auto earlier = links_.extract(hello.name());
  links_[hello.name()] = &link;
  try {
    ApplyLocked(core::WorkerHello{hello});
  } catch (const Error&) {
    links_.erase(hello.name());
    links_.insert(std::move(earlier));
    throw;
  }
  if (earlier) earlier.mapped()->Close();
}

void Engine::Report(const std::string& node, WorkerLink& link, v1::Report report) {
  const std::scoped_lock lock(inbox_mutex_);
  inbox_.push_back({&link, {node, std::move(report)}});
  arrived_.notify_one();
}

// Reports that came together share one sync. They go before the tick, since one that waits for us
// is no sign of a silent node.
void Engine::Drive(const std::stop_token& stop) {
  for (auto tick = Clock::now() + 100ms; !stop.stop_requested();) {
    std::vector<Arrival> arrivals;
    {
      std::unique_lock lock(inbox_mutex_);
      arrived_.wait_until(lock, stop, tick, [this] { return !inbox_.empty(); });
      arrivals.swap(inbox_);
    }
    {
      const std::scoped_lock lock(mutex_);
      TakeReports(arrivals);
      if (Clock::now() >= tick) {
        if (!shutting_down_) ApplyLocked(core::Tick{});
        tick = Clock::now() + 100ms;
      }
    }
    for (const Arrival& arrival : arrivals) arrival.link->ReadNext();
    // In a crowd, a short pause gathers the next batch, and lets the API have the lock.
    if (arrivals.size() > 2) std::this_thread::sleep_for(10ms);
  }
}

void Engine::TakeReports(std::vector<Arrival>& arrivals) {
  std::vector<core::Effects> batch;
  for (auto& [sender, news] : arrivals) {
    if (!IsCurrent(news.node, *sender)) continue;
    for (v1::JournalEntry& entry : *news.report.mutable_journal()) RequireBlobs(blobs_, entry);
    news.incomplete = FindIncomplete(cluster_, blobs_, news.report);
    batch.push_back(cluster_.Apply(std::move(news), Now()));
  }
  CarryOut(batch);
}

void Engine::Detach(const std::string& node, const WorkerLink& link) {
  const std::scoped_lock lock(mutex_);
  if (!IsCurrent(node, link)) return;
  links_.erase(node);
  if (!shutting_down_) ApplyLocked(core::WorkerHungUp{node});
}

void Engine::BeginShutdown() {
  const std::scoped_lock lock(mutex_);
  shutting_down_ = true;
}

void Engine::Read(const std::function<void(const core::Cluster&, Database&)>& reader) {
  const std::scoped_lock lock(mutex_);
  reader(cluster_, database_);
}

void Engine::ReadSteps(int64_t job, const std::function<void(const v1::StepMetrics&)>& visit) {
  for (int64_t after = 0;;) {
    std::vector<v1::StepMetrics> page;
    Read([&](const core::Cluster&, Database& database) {
      page = database.MetricsAfter(job, after);
    });
    if (page.empty()) return;
    std::ranges::for_each(page, visit);
    after = page.back().step();
  }
}

std::vector<v1::Event> Engine::ReadEvents(int64_t job) {
  return AllPages<v1::Event>(mutex_,
                             [&](int64_t after) { return database_.EventsAfter(job, after); });
}

std::vector<v1::LogLine> Engine::ReadLogs(int64_t job) {
  return AllPages<v1::LogLine>(
      mutex_, [&](int64_t after) { return database_.LogsAfter(job, after, std::nullopt); });
}

std::set<int64_t> Engine::TakeChangedJobs() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(changed_jobs_, {});
}

v1::Job Engine::HoldBlobsOf(int64_t job) {
  const std::scoped_lock lock(mutex_);
  litter_.blobs.merge(held_);
  held_.clear();
  v1::Job record = job == 0 ? v1::Job() : cluster_.Job(job);
  for (const v1::Blob& blob : BlobsOf(record)) held_.insert(blob.sha256());
  return record;
}

core::Effects Engine::ApplyLocked(const core::Input& input, const core::Actor& by) {
  core::Effects effects = cluster_.Apply(input, Now(), by);
  CarryOut(std::span(&effects, 1));
  return effects;
}

void Engine::CarryOut(std::span<core::Effects> batch) {
  std::vector<core::Rows> rows;
  for (core::Effects& effects : batch) rows.push_back(std::move(effects.rows));
  try {
    database_.Commit(rows);
  } catch (const Error& error) {
    spdlog::critical("{}; stopping. Nothing acknowledged is lost: fix that and start again",
                     error.what());
    std::_Exit(1);
  }
  for (size_t i = 0; i < batch.size(); ++i) {
    core::Effects& effects = batch[i];
    effects.rows = std::move(rows[i]);
    LogEvents(effects.rows.events);
    for (const v1::Job& job : effects.rows.jobs) changed_jobs_.insert(job.id());
    // A silent node's stream may still be open. If the worker wakes, it joins as a new one.
    for (const std::string& node : effects.rows.forgotten_nodes) {
      if (const auto link = links_.extract(node)) link.mapped()->Close();
    }
    for (auto& [node, orders] : effects.orders) {
      AddSecrets(orders);
      if (const auto link = links_.find(node); link != links_.end()) link->second->Send(orders);
    }
    litter_.blobs.insert(effects.released_blobs.begin(), effects.released_blobs.end());
    litter_.changed |= !effects.rows.events.empty() || !effects.rows.deleted_jobs.empty();
  }
}

// They pass the core by, so that no record can have them.
void Engine::AddSecrets(v1::Orders& orders) {
  for (v1::Assignment& assignment : *orders.mutable_assignments()) {
    if (!assignment.start().spec().has_secrets()) continue;
    const core::Secrets secrets = database_.SecretsOf(assignment.job());
    assignment.mutable_start()->mutable_secrets()->insert(secrets.begin(), secrets.end());
  }
}

bool Engine::IsCurrent(const std::string& node, const WorkerLink& link) const {
  const auto found = links_.find(node);
  return found != links_.end() && found->second == &link;
}

Engine::Litter Engine::TakeLitter() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(litter_, {});
}

bool Engine::RemoveIfUnused(const std::string& sha256, std::chrono::seconds grace) {
  File removed;
  const std::scoped_lock lock(mutex_);
  if (cluster_.Uses(sha256) || held_.contains(sha256) || !IsHex(sha256, 64)) return true;
  std::error_code gone;
  const auto touched = fs::last_write_time(blobs_.PathOf(sha256), gone);
  if (!gone && grace > 0s && fs::file_time_type::clock::now() - touched < grace) return false;
  removed = blobs_.Detach({sha256, fs::file_size(blobs_.PathOf(sha256), gone)});
  return true;
}

void Engine::CopyDatabase(const fs::path& path, const std::stop_token& stop) {
  database_.CopyTo(path, [&](const std::function<void()>& work) {
    {
      const std::scoped_lock lock(mutex_);
      work();
    }
    // A mutex isn't fair, and reports must get their turn.
    return SleepFor(1ms, stop);
  });
}

}  // namespace muster
