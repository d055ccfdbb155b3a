#include "coordinator/server/housekeeper.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/waiting.h"
#include "coordinator/store/state_folder.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

// Equal jobs make equal blobs, so one that was just released may be about to be named again.
constexpr auto kReleasedGrace = 5s;
// For blobs that came during this run and were never named, as from a submit that was given up.
constexpr auto kAbandonedGrace = 24h;

v1::Unclaimed SumOf(const std::map<std::string, uint64_t>& sizes) {
  v1::Unclaimed sum;
  sum.set_blobs(std::ssize(sizes));
  for (const auto& [sha256, size] : sizes) sum.set_bytes(sum.bytes() + size);
  return sum;
}

}  // namespace

Housekeeper::Housekeeper(Engine& engine, const BlobStore& blobs, fs::path state_folder)
    : engine_(engine), blobs_(blobs), folder_(std::move(state_folder)) {
  for (const BlobStore::Entry& blob : blobs.List()) strays_[blob.sha256] = blob.size;
  if (const auto count = std::ssize(Strays()); count > 0)
    spdlog::info("no job names {}; they stay until `jobctl clean`", Count(count, "blob"));
  thread_ = std::jthread(std::bind_front(&Housekeeper::Run, this));
}

v1::Unclaimed Housekeeper::Clean() {
  const std::map<std::string, uint64_t> strays = Strays();
  for (const auto& [sha256, size] : strays) engine_.RemoveIfUnused(sha256, 0s);
  return SumOf(strays);
}

void Housekeeper::Describe(v1::ClusterInfo& info) {
  *info.mutable_unclaimed() = SumOf(Strays());
  for (const fs::path& path : NewerDatabases(folder_))
    info.add_newer_databases(Printable(path.string()));
  const std::scoped_lock lock(mutex_);
  info.set_database_copy_error(copy_error_);
}

void Housekeeper::Run(const std::stop_token& stop) {
  Engine::Litter litter;
  auto next_sweep = Clock::now();
  for (Clock::duration pause = 1s; SleepFor(pause, stop);) {
    Engine::Litter fresh = engine_.TakeLitter();
    litter.blobs.merge(fresh.blobs);
    // The copy comes first, so that it never names a blob that has been removed.
    const auto start = Clock::now();
    if (litter.changed || fresh.changed) litter.changed = !CopyDatabase(stop);
    if (stop.stop_requested()) break;
    pause = std::max<Clock::duration>(1s, 20 * (Clock::now() - start));
    try {
      StopIfDatabaseIsGone();
      std::erase_if(litter.blobs,
                    [&](const std::string& sha256) { return Remove(sha256, kReleasedGrace); });
      if (Clock::now() < next_sweep) continue;
      next_sweep = Clock::now() + 10min;
      RemoveAbandoned();
    } catch (const std::runtime_error& error) {
      spdlog::warn("can't tidy {}: {}", folder_.string(), error.what());
    }
  }
  if (litter.changed || engine_.TakeLitter().changed) CopyDatabase({});
}

bool Housekeeper::CopyDatabase(const std::stop_token& stop) {
  std::string problem;
  try {
    engine_.CopyDatabase(DatabaseCopyPath(folder_), stop);
  } catch (const std::exception& error) {
    problem = Printable(error.what());
  }
  const std::scoped_lock lock(mutex_);
  if (copy_error_.empty() && !problem.empty() && !stop.stop_requested())
    spdlog::warn("the copy of the database is behind: {}", problem);
  copy_error_ = problem;
  return problem.empty();
}

std::map<std::string, uint64_t> Housekeeper::Strays() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(strays_, [&](const auto& stray) {
    std::error_code error;
    return !fs::exists(blobs_.PathOf(stray.first), error) &&
           !fs::exists(blobs_.SetAsidePath(stray.first), error) && !error;
  });
  engine_.Read([&](const core::Cluster& cluster, Database&) {
    std::erase_if(strays_, [&](const auto& stray) { return cluster.Uses(stray.first); });
  });
  std::map<std::string, uint64_t> unnamed = strays_;
  const std::vector<fs::path> databases = NewerDatabases(folder_);
  std::erase_if(unnamed, [&](const auto& stray) { return IsSpokenFor(stray.first, databases); });
  return unnamed;
}

bool Housekeeper::IsSpokenFor(const std::string& sha256, const std::vector<fs::path>& databases) {
  return std::ranges::any_of(databases, [&](const fs::path& path) {
    try {
      if (!spoken_for_.contains(path)) spoken_for_.emplace(path, BlobsOfDatabase(path));
      return spoken_for_.at(path).contains(sha256);
    } catch (const Error&) {
      return true;
    }
  });
}

bool Housekeeper::Remove(const std::string& sha256, std::chrono::seconds grace) {
  const std::scoped_lock lock(mutex_);
  return !IsSpokenFor(sha256, NewerDatabases(folder_)) && engine_.RemoveIfUnused(sha256, grace);
}

// What is committed to a file with no name would be lost at the next start.
void Housekeeper::StopIfDatabaseIsGone() {
  engine_.Read([&](const core::Cluster&, Database& database) {
    if (!database.HasMoved()) return;
    database.CopyTo(DatabaseCopyPath(folder_), [](const std::function<void()>& work) {
      work();
      return true;
    });
    spdlog::critical(
        "muster.db was removed or replaced while in use; stopping. {} has all that it held",
        DatabaseCopyPath(folder_).string());
    std::_Exit(1);
  });
}

void Housekeeper::RemoveAbandoned() {
  blobs_.RemoveLeftovers(kAbandonedGrace);
  const std::map<std::string, uint64_t> strays = Strays();
  for (const BlobStore::Entry& blob : blobs_.List()) {
    if (blob.age >= kAbandonedGrace && !strays.contains(blob.sha256))
      Remove(blob.sha256, kAbandonedGrace);
  }
}

}  // namespace muster
