#include "jobctl/drill.h"

#include <csignal>
#include <iostream>
#include <random>

#include "common/base/units.h"
#include "jobctl/follow.h"
#include "jobctl/job_view.h"

namespace muster {
namespace {

enum class Fault : uint8_t { kKillTrainer, kKillWorker, kFreezeTrainer, kKillCoordinator, kCount };

class Drill {
 public:
  Drill(const LocalCluster& cluster, const Client& client, int64_t job)
      : cluster_(cluster), client_(client), id_(job) {}

  // Returns early, with the job, if it ends.
  v1::Job Await(const std::function<bool(const v1::Job&)>& condition) const {
    v1::Job last;
    PollJob(client_, id_, std::nullopt, [&](const v1::Job& job) {
      last = job;
      return HasEnded(job) || condition(job);
    });
    return last;
  }

  FaultCost Strike(const v1::Job& before, Fault fault, const v1::Member& victim) const {
    const int64_t last_event = client_.Events(id_).back().id();
    FaultCost cost{.step = before.step()};
    const int64_t struck = UnixMilliseconds();
    if (fault == Fault::kKillCoordinator) {
      cost.fault = "SIGKILL of the coordinator";
      cluster_.KillAndRestart(LocalCluster::kCoordinator);
      return cost;
    }
    if (fault == Fault::kKillWorker) {
      cost.fault = std::format("SIGKILL of {}, with rank {}", victim.node(), victim.rank());
      cluster_.KillAndRestart(victim.node());
    } else {
      const bool freeze = fault == Fault::kFreezeTrainer;
      cost.fault = std::format("{} of rank {}", freeze ? "SIGSTOP" : "SIGKILL", victim.rank());
      kill(victim.pid(), freeze ? SIGSTOP : SIGKILL);
    }
    Await([&](const v1::Job& job) {
      return job.generation() > before.generation() && job.state() == v1::RUNNING;
    });
    Measure(client_.Events(id_, last_event), struck, cost);
    return cost;
  }

 private:
  void Measure(const std::vector<v1::Event>& events, int64_t struck, FaultCost& cost) const {
    int64_t since = struck;
    const auto until = [&](const std::string& kind) -> std::optional<double> {
      const auto event = std::ranges::find(events, kind, &v1::Event::kind);
      if (event == events.end()) return std::nullopt;
      return static_cast<double>(event->time() - std::exchange(since, event->time())) / 1000;
    };
    cost.detect = until("failure");
    cost.regroup = until("placed");
    cost.restore = until("recovered");
    cost.redo = 0;
    const auto rollback = std::ranges::find(events, "rollback", &v1::Event::kind);
    const auto failure = std::ranges::find(events, "failure", &v1::Event::kind);
    if (rollback == events.end() || failure == events.end()) return;
    cost.steps_redone = failure->step() - rollback->step();
    Await([&](const v1::Job& job) { return job.step() >= failure->step(); });
    double seconds = 0;
    for (const v1::StepMetrics& row : client_.Metrics(id_, rollback->step())) {
      if (row.step() <= failure->step()) seconds += row.step_seconds();
    }
    cost.redo = seconds;
  }

  const LocalCluster& cluster_;
  const Client& client_;
  int64_t id_;
};

}  // namespace

std::vector<FaultCost> RunWithFaults(const LocalCluster& cluster, const Client& client, int64_t job,
                                     int faults, uint64_t seed) {
  const Drill drill(cluster, client, job);
  std::mt19937_64 random(seed);
  const uint64_t first_kind = random();
  std::vector<FaultCost> costs;
  for (int number = 1; number <= faults; ++number) {
    const v1::Job now = drill.Await([&](const v1::Job& seen) {
      return seen.state() == v1::RUNNING && seen.world_size() > 0 &&
             seen.step() * (faults + 1) >= seen.total_steps() * number &&
             std::ranges::count(seen.members(), 0, &v1::Member::pid) == 0;
    });
    if (HasEnded(now)) break;
    // The kinds take turns, so that four faults are one of each.
    const auto kind =
        static_cast<Fault>((first_kind + number) % static_cast<uint64_t>(Fault::kCount));
    costs.push_back(
        drill.Strike(now, kind, now.members(static_cast<int>(random() % now.world_size()))));
    std::cerr << std::format("after step {}: {}\n", now.step(), costs.back().fault);
  }
  drill.Await([](const v1::Job&) { return false; });
  return costs;
}

}  // namespace muster
