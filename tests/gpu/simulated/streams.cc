#include "tests/gpu/simulated/streams.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <format>
#include <mutex>
#include <ranges>
#include <thread>
#include <utility>

namespace muster::simulated {
namespace {

struct PastUse {
  int64_t tick;
  const char* what;
  Use use;
};

struct Stream {
  VectorClock clock;
  std::deque<std::function<bool()>> tasks;  // One that returns false is tried again later.
  std::deque<PastUse> uses;                 // These two hold what the host hasn't waited for.
  std::deque<std::pair<int64_t, std::function<void()>>> deliveries;
};

void Merge(VectorClock& into, const VectorClock& from) {
  for (const auto& [stream, tick] : from) into[stream] = std::max(into[stream], tick);
}

bool Conflict(const Use& earlier, const Use& later) {
  const auto* first = static_cast<const char*>(earlier.start);
  const auto* second = static_cast<const char*>(later.start);
  return first < second + later.bytes && second < first + earlier.bytes &&
         (earlier.access != Access::kRead || later.access == Access::kWrite);
}

// All methods need the lock.
struct Scheduler {
  // Gives the stream with a new tick, which comes after all that the host has waited for.
  Stream& Advance(cudaStream_t handle) {
    Stream& stream = streams[handle];
    Merge(stream.clock, host);
    ++stream.clock[handle];
    return stream;
  }

  void Note(cudaStream_t handle, const char* what, const std::vector<Use>& uses) {
    Stream& own = Advance(handle);
    for (const auto& [other, stream] : streams) {
      for (const PastUse& past : stream.uses | std::views::reverse) {
        if (past.tick <= own.clock[other]) break;
        if (std::ranges::any_of(uses, [&](const Use& use) { return Conflict(past.use, use); }))
          Misuse(std::format("{} used a buffer with no wait for {}", what, past.what));
      }
    }
    for (const Use& use : uses) own.uses.push_back({own.clock[handle], what, use});
  }

  void Push(cudaStream_t handle, std::function<bool()> task) {
    streams[handle].tasks.push_back(std::move(task));
    Run();
  }

  void Run() {
    for (bool moved = true; std::exchange(moved, false);) {
      for (auto& [handle, stream] : streams) {
        for (; !stream.tasks.empty() && stream.tasks.front()(); moved = true)
          stream.tasks.pop_front();
      }
    }
    changed.notify_all();
  }

  void HostLearns(const VectorClock& clock) {
    Merge(host, clock);
    for (auto& [handle, stream] : streams) {
      while (!stream.uses.empty() && stream.uses.front().tick <= host[handle])
        stream.uses.pop_front();
      for (; !stream.deliveries.empty() && stream.deliveries.front().first <= host[handle];
           stream.deliveries.pop_front())
        stream.deliveries.front().second();
    }
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::map<cudaStream_t, Stream> streams;
  VectorClock host;
  int64_t collectives_launched = 0;
  int64_t collectives_ended = 0;
};

Scheduler& TheScheduler() {
  static auto* const kScheduler = new Scheduler;
  return *kScheduler;
}

}  // namespace

void Enqueue(cudaStream_t stream, const char* what, const std::vector<Use>& uses,
             std::function<void()> work) {
  Scheduler& card = TheScheduler();
  const std::scoped_lock lock(card.mutex);
  card.Note(stream, what, uses);
  if (!work) return;
  card.Push(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

void EnqueueCollective(cudaStream_t stream, const std::vector<Use>& uses,
                       std::function<void()> kernel) {
  Scheduler& card = TheScheduler();
  const std::scoped_lock lock(card.mutex);
  card.Note(stream, "a collective", uses);
  card.Push(stream,
            [&card, kernel = std::move(kernel), turn = card.collectives_launched++]() mutable {
              if (kernel && card.collectives_ended == turn) {
                std::thread([&card, kernel = std::exchange(kernel, nullptr)] {
                  kernel();
                  const std::scoped_lock lock(card.mutex);
                  ++card.collectives_ended;
                  card.Run();
                }).detach();
              }
              return card.collectives_ended > turn;
            });
}

void WhenAwaited(cudaStream_t stream, std::function<void()> deliver) {
  const std::scoped_lock lock(TheScheduler().mutex);
  Stream& own = TheScheduler().Advance(stream);
  own.deliveries.emplace_back(own.clock[stream], std::move(deliver));
}

std::shared_ptr<Mark> Record(cudaStream_t stream) {
  const std::scoped_lock lock(TheScheduler().mutex);
  auto mark = std::make_shared<Mark>(TheScheduler().Advance(stream).clock);
  TheScheduler().Push(stream, [mark] { return mark->reached = true; });
  return mark;
}

void StreamWait(cudaStream_t stream, const std::shared_ptr<Mark>& mark) {
  const std::scoped_lock lock(TheScheduler().mutex);
  Merge(TheScheduler().Advance(stream).clock, mark->clock);
  TheScheduler().Push(stream, [mark] { return mark->reached; });
}

bool Query(const Mark& mark) {
  const std::scoped_lock lock(TheScheduler().mutex);
  if (mark.reached) TheScheduler().HostLearns(mark.clock);
  return mark.reached;
}

void HostWait(const Mark& mark) {
  std::unique_lock lock(TheScheduler().mutex);
  TheScheduler().changed.wait(lock, [&] { return mark.reached; });
  TheScheduler().HostLearns(mark.clock);
}

void WaitForCard(bool hidden) {
  Scheduler& card = TheScheduler();
  std::unique_lock lock(card.mutex);
  card.changed.wait(lock, [&] {
    return std::ranges::all_of(card.streams, [](auto& each) { return each.second.tasks.empty(); });
  });
  if (hidden) return;
  for (const auto& [handle, stream] : card.streams) card.HostLearns(stream.clock);
}

}  // namespace muster::simulated
