#include "worker/agent/uploader.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/waiting.h"
#include "common/records/records.h"

namespace muster {

using namespace std::chrono_literals;

Uploader::Uploader(WorkerContext& context, std::function<void()> on_settled)
    : context_(context),
      on_settled_(std::move(on_settled)),
      thread_(std::bind_front(&Uploader::Run, this)) {}

void Uploader::Add(const v1::JournalEntry& entry) {
  Item item{entry};
  if (entry.has_part()) {
    item.blobs = BlobsOf(entry.part());
    item.blobs.insert(item.blobs.begin(), entry.part().index());
  }
  for (const v1::File& file : FilesOf(entry.result())) item.blobs.push_back(file.blob());
  for (const v1::Blob& blob : item.blobs) {
    // The small files are the same next time, or are the job's inputs.
    const bool spent = (entry.has_part() && blob.sha256() != entry.part().index().sha256()) ||
                       blob.sha256() == entry.result().weights_sha256() ||
                       blob.sha256() == entry.result().other().weights_sha256();
    item.pins.push_back(context_.cache.Keep(
        blob, spent ? BlobCache::Afterwards::kRemove : BlobCache::Afterwards::kCache));
  }
  const std::scoped_lock lock(mutex_);
  if (entry.has_part()) ++parts_added_;
  item.parts_so_far = parts_added_;
  next_ = std::move(item);
  added_.notify_one();
}

int64_t Uploader::PartsSettled() const {
  const std::scoped_lock lock(mutex_);
  return context_.connected ? parts_settled_ : parts_added_;
}

void Uploader::Run(const std::stop_token& stop) {
  // The coordinator asks us to hold a shard only once the other ranks' parts have arrived too.
  std::deque<Item> recent;
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [this] { return next_.has_value(); })) {
    recent.push_back(std::exchange(next_, std::nullopt).value_or(Item()));
    lock.unlock();
    Deliver(recent.back(), stop);
    Settle(recent.back());
    if (recent.size() > 2) recent.pop_front();
    lock.lock();
  }
}

void Uploader::Deliver(Item& item, const std::stop_token& stop) {
  for (bool warned = false; !HasNewer();) {
    try {
      for (const v1::Blob& blob : item.blobs) context_.transport.Upload(blob, stop);
      context_.journal.Add(item.entry);
      return;
    } catch (const Error& error) {
      const std::string cause = Printable(error.what());
      v1::JournalEntry news = item.entry;
      if (error.kind() == ErrorKind::kUnreachable) {
        Settle(item);
      } else if (item.entry.has_part()) {
        // A command's parts are only numbered.
        const v1::CheckpointPart& part = item.entry.part();
        const bool has_step = part.format_version() != kCommandCheckpointFormat;
        news.set_save_failed(std::format(
            "can't copy {} to the coordinator: {}",
            has_step ? std::format("step {}", part.loop().step()) : "a checkpoint", cause));
      } else if (error.kind() != ErrorKind::kSystem) {
        news.mutable_failure()->set_message("can't send the model: " + cause);
      } else if (!std::exchange(warned, true)) {
        news.set_warning("the finished model waits to be sent: " + cause);
      }
      if (news.body_case() != item.entry.body_case()) context_.journal.Add(news);
      if (news.has_save_failed() || news.has_failure() || !SleepFor(500ms, stop)) return;
    }
  }
}

void Uploader::Settle(const Item& item) {
  {
    const std::scoped_lock lock(mutex_);
    parts_settled_ = item.parts_so_far;
  }
  on_settled_();
}

bool Uploader::HasNewer() const {
  const std::scoped_lock lock(mutex_);
  return next_.has_value();
}

}  // namespace muster
