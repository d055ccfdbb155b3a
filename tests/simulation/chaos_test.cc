// Seeded faults against the real core. The disk checks safety at every commit; this checks that
// every job ends once the faults stop. MUSTER_SEED=N replays one seed, and MUSTER_SEEDS=N runs
// more.

#include <gtest/gtest.h>

#include "common/files.h"
#include "tests/simulation/world.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int kNodes = 4;

std::string NodeName(uint64_t number) { return "n" + std::to_string(number % kNodes); }

int64_t SubmitAnyJob(World& world) {
  const uint64_t team = world.Chance(0.3) ? 2 : 1;
  const uint64_t min = team * (1 + world.random() % (3 / team));
  const uint64_t max = min + team * (world.random() % 2);
  return world.Submit({std::format("resources.ranks={{min: {}, max: {}}}", min, max),
                       world.Chance(0.7) ? "recovery.mode=live" : "recovery.mode=checkpoint",
                       std::format("checkpoint.replicas={}", 1 + world.random() % 3),
                       std::format("train.steps={}", 20 + world.random() % 100),
                       std::format("resources.priority={}", world.random() % 3),
                       std::format("parallel.tensor={}", team),
                       world.Chance(0.2) ? "parallel.shard=all" : "parallel.shard=none",
                       "recovery.max_restarts=1000"});
}

void HarmTrainer(World& world, FakeWorker& worker) {
  if (worker.trainers.empty()) return;
  const auto index = static_cast<int>(world.random() % worker.trainers.size());
  FakeTrainer& trainer = std::next(worker.trainers.begin(), index)->second;
  if (trainer.progress.phase() == v1::LOADING && trainer.assignment.start().has_checkpoint()) {
    worker.End(trainer, v1::Failure::BAD_CHECKPOINT);
  } else if (trainer.progress.phase() == v1::TRAINING && world.Chance(0.2)) {
    trainer.hung = true;
  } else {
    worker.End(trainer, v1::Failure::CRASH);
  }
}

void Steer(World& world, int64_t job, const std::string& node) {
  const std::vector<core::Input> requests = {
      core::PauseJob{job},  core::CancelJob{job},        core::ResumeJob{job},
      core::ResumeJob{job}, core::DrainNode{node, true}, core::DrainNode{node, false}};
  try {
    world.Apply(requests[world.random() % requests.size()]);
  } catch (const Error& error) {
    Require(error.kind() == ErrorKind::kRefused || error.kind() == ErrorKind::kNotFound,
            "a refusal is orderly");
  }
}

void InjectFault(World& world, const std::vector<int64_t>& jobs) {
  const std::string name = NodeName(world.random());
  World::Node& node = world.nodes[name];
  switch (world.random() % 12) {
    case 0:
      world.KillWorker(name, world.Chance(0.5));
      break;
    case 1:
    case 2:
      world.StartWorker(name, node.slots);
      break;
    case 3:
      node.mute = !node.mute;
      break;
    case 4:
      node.deaf = !node.deaf;
      break;
    case 5:
      world.CrashCoordinator(core::Duration(world.random() % 20'000));
      break;
    case 6:
      world.now.wall += static_cast<int64_t>(world.random() % 20'000'000) - 10'000'000;
      break;
    case 7:
      world.now.steady += core::Duration(world.random() % 100'000);
      break;
    case 8:
      if (node.worker) node.worker->leaving = true;
      break;
    case 9:
      if (node.worker) HarmTrainer(world, *node.worker);
      break;
    default:
      Steer(world, jobs[world.random() % jobs.size()], name);
  }
}

void Heal(World& world) {
  world.weather = {};
  for (auto& [name, node] : world.nodes) {
    node.mute = node.deaf = false;
    if (!node.worker || node.worker->leaving) world.StartWorker(name, node.slots);
  }
  world.Pass(25s);
  for (const auto& [name, node] : world.nodes) world.Apply(core::DrainNode{name, false});
}

void RunSeed(uint64_t seed) {
  World world(seed, {.large_cluster = seed % 4 == 0 ? 0U : 50U});
  for (int i = 0; i < kNodes; ++i) world.StartWorker(NodeName(i), world.Chance(0.3) ? 2 : 1);
  world.weather = {.loss = 0.1, .repeat = 0.1, .delay = 0.1, .crash = 0.01, .tear = 0.005};
  std::vector<int64_t> acknowledged = {SubmitAnyJob(world)};
  for (int round = 0; round < 25; ++round) {
    world.Pass(core::Duration(world.random() % 3000));
    if (world.Chance(0.15)) acknowledged.push_back(SubmitAnyJob(world));
    InjectFault(world, acknowledged);
  }
  Heal(world);
  Require(world.disk.jobs.size() == acknowledged.size(), "each acknowledged job exists, once");
  const auto all_succeeded = [&] {
    bool all = true;
    for (const int64_t id : acknowledged) {
      const v1::JobState state = world.Job(id).state();
      if (state == v1::PAUSED || state == v1::CANCELLED) world.Apply(core::ResumeJob{id});
      all &= state == v1::SUCCEEDED;
    }
    return all;
  };
  if (world.RunUntil(all_succeeded, 2h)) return;
  for (const auto& [id, job] : world.disk.jobs)
    EXPECT_EQ(job.state(), v1::SUCCEEDED) << job.DebugString();
}

TEST(Chaos, EverySeedIsSafeAndEnds) {
  const auto only = GetEnv("MUSTER_SEED");
  const uint64_t first = only ? std::stoull(*only) : 0;
  const uint64_t count = only ? 1 : std::stoull(GetEnv("MUSTER_SEEDS").value_or("1000"));
  for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    SCOPED_TRACE(std::format("replay with MUSTER_SEED={}", seed));
    EXPECT_NO_THROW(RunSeed(seed));
  }
}

}  // namespace
}  // namespace muster::simulation
