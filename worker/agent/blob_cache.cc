#include "worker/agent/blob_cache.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <exception>

#include "common/base/error.h"
#include "common/base/waiting.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

// A trainer writes a blob some time before the worker hears of it and can pin it.
constexpr auto kYoung = 10min;
constexpr auto kJustWritten = 10s;
constexpr int kRoundsForPeers = 8;

}  // namespace

BlobCache::BlobCache(const BlobStore& store, BlobTransport& transport, uint64_t cache_bytes)
    : store_(store),
      transport_(transport),
      cache_bytes_(cache_bytes),
      keeper_([this](const std::stop_token& stop) {
        while (SleepFor(1s, stop)) {
          Sweep();
          FetchHoldings(stop);
        }
      }) {}

BlobCache::Pin BlobCache::Keep(const v1::Blob& blob, Afterwards afterwards) {
  const std::scoped_lock lock(mutex_);
  Pin pin = pins_[blob.sha256()].lock();
  if (!pin) pins_[blob.sha256()] = pin = std::make_shared<char>();
  if (afterwards == Afterwards::kRemove) disposable_.insert(blob.sha256());
  store_.Touch(blob);
  return pin;
}

void BlobCache::Fetch(const v1::BlobSource& source, const std::stop_token& stop,
                      const std::function<void(uint64_t)>& progress) const {
  // Peers first, so that the coordinator's link isn't the bottleneck of every restore.
  std::vector<std::string> addresses(source.addresses().begin(), source.addresses().end());
  addresses.emplace_back(BlobTransport::kCoordinator);
  // The failing disk may be a peer's, so the others are tried. It may be ours, so no copy is
  // blamed.
  std::exception_ptr disk_failure;
  for (int round = 0; !store_.Verify(source.blob()); ++round) {
    for (auto address = addresses.begin(); address != addresses.end();) {
      try {
        transport_.Download(*address, source.blob(), stop, progress);
        return;
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kSystem) disk_failure = std::current_exception();
        const bool may_return =
            error.kind() == ErrorKind::kUnreachable &&
            (*address == BlobTransport::kCoordinator || round < kRoundsForPeers);
        if (!may_return)
          spdlog::warn("no copy at {}: {}", address->empty() ? "the coordinator" : *address,
                       error.what());
        address = may_return ? address + 1 : addresses.erase(address);
      }
    }
    if (addresses.empty() && disk_failure) std::rethrow_exception(disk_failure);
    if (addresses.empty())
      Fail(ErrorKind::kDamaged, "every copy of blob {:.12} is missing or damaged",
           source.blob().sha256());
    if (!SleepFor(250ms, stop)) Fail(ErrorKind::kUnreachable, "stopped");
  }
}

void BlobCache::Hold(const std::vector<v1::BlobSource>& shards) {
  const std::scoped_lock lock(mutex_);
  holdings_.clear();
  for (const v1::BlobSource& shard : shards) {
    holdings_[shard.blob().sha256()] = shard;
    disposable_.insert(shard.blob().sha256());
  }
  std::erase_if(unable_, [&](const std::string& sha256) { return !holdings_.contains(sha256); });
}

void BlobCache::FillHoldings(v1::Report& report) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [sha256, shard] : holdings_) {
    if (store_.Has(shard.blob())) {
      report.add_held(sha256);
    } else if (unable_.contains(sha256)) {
      report.add_unable(sha256);
    }
  }
}

void BlobCache::Sweep() {
  store_.RemoveLeftovers(1h);
  std::vector<File> removed;
  const std::scoped_lock lock(mutex_);
  std::erase_if(pins_, [](const auto& pin) { return pin.second.expired(); });
  std::vector<BlobStore::Entry> blobs = store_.List();
  std::ranges::sort(blobs, {}, &BlobStore::Entry::age);
  uint64_t cached = 0;
  const auto seen = std::exchange(seen_in_use_, {});
  for (const BlobStore::Entry& blob : blobs) {
    if (pins_.contains(blob.sha256) || holdings_.contains(blob.sha256)) {
      seen_in_use_[blob.sha256] = blob.written;
      continue;
    }
    // A trainer has written the same bytes again, and is about to report them.
    const auto before = seen.find(blob.sha256);
    if (before != seen.end() && before->second != blob.written && blob.age < kJustWritten) {
      seen_in_use_.insert(*before);
      continue;
    }
    const bool disposable = disposable_.erase(blob.sha256) > 0;
    if (!disposable) cached += blob.size;
    if (disposable || (cached > cache_bytes_ && (pins_.empty() || blob.age > kYoung))) {
      removed.push_back(store_.Detach(blob));
    }
  }
}

void BlobCache::FetchHoldings(const std::stop_token& stop) {
  std::vector<v1::BlobSource> missing;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [sha256, shard] : holdings_) {
      if (!store_.Has(shard.blob()) && !unable_.contains(sha256)) missing.push_back(shard);
    }
  }
  for (const v1::BlobSource& shard : missing) {
    try {
      Fetch(shard, stop, [](uint64_t) {});
    } catch (const Error& error) {
      if (stop.stop_requested()) return;
      spdlog::warn("can't keep a copy of a checkpoint or a result: {}", error.what());
      const std::scoped_lock lock(mutex_);
      unable_.insert(shard.blob().sha256());
    }
  }
}

}  // namespace muster
