#include "coordinator/server/repairer.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/text.h"
#include "common/base/waiting.h"
#include "common/records/backup.h"
#include "common/records/records.h"
#include "common/rpc/blob_client.h"
#include "coordinator/core/replicas.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

// Those that were asked to keep it come first. Others may have it in their caches.
constexpr size_t kMostWorkersAsked = 32;

struct Whereabouts {
  std::vector<v1::Node> workers;
  std::vector<std::string> mirrored;
};

Whereabouts Locate(const core::Cluster& cluster, const std::string& sha256) {
  Whereabouts found;
  std::set<std::string> holders;
  cluster.VisitJobs([&](const v1::Job& job) {
    if (std::ranges::count(BlobsOf(job), sha256, &v1::Blob::sha256) == 0) return true;
    for (const core::Holding& holding : core::HoldingsOf(job)) {
      if (holding.blob.sha256() == sha256) holders.insert(holding.copy.node());
    }
    if (job.spec().checkpoint().has_mirror())
      found.mirrored.push_back(BackupAddress(job.spec().checkpoint().mirror(), job));
    return true;
  });
  found.workers = cluster.Nodes();
  std::erase_if(found.workers, [](const v1::Node& node) { return node.state() == v1::LOST; });
  std::ranges::stable_partition(
      found.workers, [&](const v1::Node& node) { return holders.contains(node.name()); });
  found.workers.resize(std::min(found.workers.size(), kMostWorkersAsked));
  return found;
}

bool Succeeds(const std::function<void()>& attempt) {
  try {
    attempt();
    return true;
  } catch (const std::runtime_error& error) {
    spdlog::debug("no repair from there: {}", error.what());
    return false;
  }
}

}  // namespace

Repairer::Repairer(Engine& engine, const BlobStore& blobs, const Keyring& keyring)
    : engine_(engine),
      blobs_(blobs),
      keyring_(keyring),
      scrubber_(std::bind_front(&Repairer::Scrub, this)) {}

bool Repairer::Repair(const v1::Blob& blob) {
  if (!IsNeeded(blob)) return false;
  const std::scoped_lock one_at_a_time(repairing_);
  bool sound = blobs_.Verify(blob);
  if (const std::string source = sound ? "" : Fetch(blob); !source.empty()) {
    spdlog::warn("repaired {} from {}", blobs_.PathOf(blob).string(), source);
    ++repaired_;
    sound = true;
  }
  const std::scoped_lock lock(mutex_);
  if (sound) {
    lost_.erase(blob.sha256());
  } else if (lost_.emplace(blob.sha256(), blob).second) {
    spdlog::warn("no sound copy of {} is within reach; see `jobctl doctor`",
                 blobs_.PathOf(blob).string());
  }
  return sound;
}

void Repairer::Describe(v1::ClusterInfo& info) {
  info.set_repaired_blobs(repaired_);
  const std::scoped_lock lock(mutex_);
  std::erase_if(lost_, [&](const auto& lost) { return blobs_.Has(lost.second); });
  if (lost_.empty()) return;
  std::set<std::string> names;
  engine_.Read([&](const core::Cluster& cluster, Database&) {
    cluster.VisitJobs([&](const v1::Job& job) {
      for (const v1::File& file : FilesOf(job)) {
        if (lost_.contains(file.blob().sha256()))
          names.insert(std::format("job {}'s {}", job.id(), file.name()));
      }
      return names.size() < 100;
    });
  });
  info.mutable_lost_files()->Assign(names.begin(), names.end());
}

bool Repairer::IsNeeded(const v1::Blob& blob) {
  bool needed = false;
  engine_.Read(
      [&](const core::Cluster& cluster, Database&) { needed = cluster.Uses(blob.sha256()); });
  return needed;
}

std::string Repairer::Fetch(const v1::Blob& blob) {
  MakeFolder(blobs_.folder());
  if (blobs_.TakeBack(blob)) return "the copy that was set aside";
  Whereabouts places;
  engine_.Read(
      [&](const core::Cluster& cluster, Database&) { places = Locate(cluster, blob.sha256()); });
  const std::stop_token stop = stopping_.get_token();
  for (const v1::Node& node : places.workers) {
    const auto download = [&] {
      DownloadBlob(Connection::ToWorker(keyring_.PeerCredentials(), node.blob_address()), blob,
                   BlobReceiver::PartialPath(blobs_, blob), blobs_.PathOf(blob), {stop});
    };
    if (Succeeds(download)) return node.name();
  }
  for (const std::string& address : places.mirrored) {
    if (Succeeds([&] { BackupPlace::At(address)->CopyOut(blob, blobs_, stop); }))
      return std::format("{}/blobs/{}", address, blob.sha256());
  }
  return "";
}

void Repairer::Scrub(const std::stop_token& stop) {
  const std::stop_callback end_repairs(stop, [this] { stopping_.request_stop(); });
  std::map<std::string, v1::Blob> queue;
  auto next_round = Clock::now();
  auto next_retry = Clock::now();
  // The first pause lets the workers connect.
  for (Clock::duration pause = 3s; SleepFor(pause, stop);) {
    const auto start = Clock::now();
    if (queue.empty() && start >= next_round) {
      next_round = start + 24h;
      engine_.Read([&](const core::Cluster& cluster, Database&) {
        cluster.VisitJobs([&](const v1::Job& job) {
          for (const v1::Blob& blob : BlobsOf(job)) queue[blob.sha256()] = blob;
          return true;
        });
      });
    } else if (queue.empty() && start >= next_retry) {
      next_retry = start + 1min;
      const std::scoped_lock lock(mutex_);
      queue = lost_;
    }
    if (!queue.empty()) CheckOne(queue.extract(queue.begin()).mapped(), stop);
    // Jobs get four fifths of the disk's time.
    pause = queue.empty() ? 1s : 4 * (Clock::now() - start);
  }
}

void Repairer::CheckOne(const v1::Blob& blob, const std::stop_token& stop) {
  try {
    const auto condition = blobs_.Read(blob, size_t{1} << 20, [&](std::string_view) {
      if (stop.stop_requested()) Fail(ErrorKind::kUnreachable, "the coordinator is stopping");
    });
    if (condition != BlobStore::Condition::kSound && !IsNeeded(blob)) {
      const std::scoped_lock lock(mutex_);
      lost_.erase(blob.sha256());
    } else if (condition != BlobStore::Condition::kSound) {
      Repair(blob);
    }
  } catch (const std::runtime_error& error) {
    if (!stop.stop_requested()) spdlog::warn("can't check a blob: {}", error.what());
  }
}

}  // namespace muster
