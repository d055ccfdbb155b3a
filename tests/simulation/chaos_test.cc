// Seeded faults against the real core. The disk checks safety at every commit; this checks that
// every job ends once the faults stop. MUSTER_SEED=N replays one seed, and MUSTER_SEEDS=N runs
// more, from MUSTER_FIRST_SEED on. Every fifth seed has one bad node in place of the storm.

#include <gtest/gtest.h>

#include "common/os/files.h"
#include "tests/simulation/world.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int kNodes = 4;

std::string NodeName(uint64_t number) { return "n" + std::to_string(number % kNodes); }

// How long a seed's faults go on. Short storms cost a tenth as much, and crowd their faults.
struct Scale {
  int rounds = 25;
  uint64_t pause_milliseconds = 3000;  // At most, between two faults.
  uint64_t steps = 100;                // At most, beyond a job's first 20.
  core::Duration calm = 25s;           // Before drained nodes are given back.
};
constexpr Scale kShort = {.rounds = 6, .pause_milliseconds = 1000, .steps = 5, .calm = 0s};

// The spec has only what the core reads, since it is copied with every row.
int64_t SubmitAnyJob(World& world, const Scale& scale, int max_restarts = 1000) {
  const auto below = [&](uint64_t limit) { return static_cast<int64_t>(world.random() % limit); };
  const int64_t replica_size = world.Chance(0.3) ? 2 : 1;
  v1::JobSpec spec;
  spec.set_kind("train");
  spec.mutable_model()->set_from("m");
  v1::JobSpec::Ranks& ranks = *spec.mutable_resources()->mutable_ranks();
  ranks.set_min(replica_size * (1 + below(3 / replica_size)));
  ranks.set_max(ranks.min() + replica_size * below(2));
  spec.mutable_resources()->set_priority(below(3));
  spec.mutable_recovery()->set_mode(world.Chance(0.7) ? "live" : "checkpoint");
  spec.mutable_recovery()->set_max_restarts(max_restarts);
  spec.mutable_checkpoint()->set_replicas(1 + below(3));
  spec.mutable_checkpoint()->set_keep(2);
  spec.mutable_train()->set_steps(20 + below(scale.steps));
  SetLayout(spec, {.shard = world.Chance(0.35) ? Sharding::kAll : Sharding::kNone,
                   .tensor = static_cast<int>(replica_size)});
  // Only a storm's jobs are resumed.
  if (max_restarts == 1000 && world.Chance(0.2)) spec.mutable_resources()->set_time_limit("20s");
  world.actor = {world.Chance(0.5) ? "ann" : "bob"};
  try {
    return world.SubmitSpec(spec);
  } catch (const Error&) {
    world.actor = {"root"};  // It was past that owner's limit.
    return world.SubmitSpec(spec);
  }
}

void HarmTrainer(World& world, FakeWorker& worker) {
  if (worker.trainers.empty()) return;
  const auto index = static_cast<int>(world.random() % worker.trainers.size());
  FakeTrainer& trainer = std::next(worker.trainers.begin(), index)->second;
  if (trainer.progress.phase() == v1::LOADING && trainer.assignment.start().has_checkpoint()) {
    worker.End(trainer, v1::Failure::BAD_CHECKPOINT);  // A lie, or an error that will pass.
  } else if (trainer.progress.phase() == v1::TRAINING && world.Chance(0.3)) {
    trainer.hung = true;
    trainer.hung_in_collective = world.Chance(0.5);
  } else {
    worker.End(trainer, v1::Failure::CRASH);
  }
}

void Spoil(World& world, FakeWorker& worker) {
  constexpr std::array kKinds = {v1::Failure::CRASH,          v1::Failure::PERMANENT,
                                 v1::Failure::BAD_CHECKPOINT, v1::Failure::OUT_OF_MEMORY,
                                 v1::Failure::UNFIT,          v1::Failure::NODE_FAULT};
  const uint64_t way = world.random() % (kKinds.size() + 1);
  worker.disk_is_full = way == kKinds.size();
  if (way < kKinds.size()) worker.defect = kKinds.at(way);
  worker.steps_before_defect = world.Chance(0.5) ? 0 : static_cast<int64_t>(world.random() % 15);
}

void LoseCheckpoint(World& world, const v1::Job& job) {
  if (world.Chance(0.3)) world.disk.lost_blobs.clear();
  if (!job.checkpoints().empty())
    world.disk.lost_blobs.insert(job.checkpoints().rbegin()->manifest().shards(0).sha256());
}

void Steer(World& world, int64_t job, const std::string& node) {
  v1::Limits limits;
  limits.set_slots(static_cast<int64_t>(world.random() % 5));
  const std::vector<core::Input> requests = {
      core::LimitOwner{"ann", limits},
      core::PrioritizeJob{job, static_cast<int64_t>(world.random() % 3)},
      core::ForgetNode{node},
      core::PauseJob{job},
      core::CancelJob{job},
      core::ResumeJob{job},
      core::ResumeJob{job},
      core::DrainNode{node, true},
      core::DrainNode{node, false}};
  const core::Input& request = requests[world.random() % requests.size()];
  // As the engine does. Its worker, if it lives, then joins again.
  if (std::holds_alternative<core::ForgetNode>(request)) world.CloseStream(node, /*noticed=*/true);
  try {
    world.Apply(request);
  } catch (const Error& error) {
    Require(error.kind() == ErrorKind::kRefused || error.kind() == ErrorKind::kNotFound,
            "a refusal is orderly");
  }
}

void InjectFault(World& world, std::vector<int64_t>& jobs, std::optional<FakeDisk>& copy) {
  const std::string name = NodeName(world.random());
  World::Node& node = world.nodes[name];
  switch (world.random() % 18) {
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
    case 10:
      world.cut_off = !world.cut_off;
      world.Pass(core::Duration(world.random() % 8000));
      if (world.Chance(0.7)) world.cut_off = false;
      break;
    case 11:
      if (node.worker) Spoil(world, *node.worker);
      break;
    case 12:
      world.JoinAsClone(name);
      break;
    case 13:
      LoseCheckpoint(world, world.Job(jobs[world.random() % jobs.size()]));
      break;
    case 14:
      if (copy) world.PutBack(*copy, core::Duration(world.random() % 5000));
      std::erase_if(jobs, [&](int64_t id) { return !world.disk.jobs.contains(id); });
      break;
    case 15:
      if (node.worker) node.worker->lacks_room_for_snapshots = world.Chance(0.3);
      if (node.worker) node.worker->misreads_data = !node.worker->misreads_data;
      break;
    default:
      Steer(world, jobs[world.random() % jobs.size()], name);
  }
}

void Heal(World& world, const Scale& scale) {
  world.weather = {};
  world.cut_off = false;
  world.disk.lost_blobs.clear();
  for (auto& [name, node] : world.nodes) {
    node.mute = node.deaf = false;
    if (!node.worker || node.worker->leaving) world.StartWorker(name, node.slots);
    FakeWorker& worker = node.worker.value();
    worker.defect.reset();
    worker.disk_is_full = worker.misreads_data = false;
  }
  world.Pass(scale.calm);
  world.RunUntil([&] { return world.Apply(core::LimitOwner{"ann"}).has_value(); });
  for (const auto& [name, node] : world.nodes) {
    world.RunUntil([&] { return node.greeted && world.Apply(core::DrainNode{name, false}); });
  }
}

void RunStorm(World& world, const Scale& scale) {
  for (int i = 0; i < kNodes; ++i) world.StartWorker(NodeName(i), world.Chance(0.3) ? 2 : 1);
  world.weather = {.loss = 0.1, .repeat = 0.1, .delay = 0.1, .crash = 0.01, .tear = 0.005};
  std::vector<int64_t> acknowledged = {SubmitAnyJob(world, scale)};
  std::optional<FakeDisk> copy;
  for (int round = 0; round < scale.rounds; ++round) {
    world.Pass(core::Duration(world.random() % scale.pause_milliseconds));
    if (world.Chance(0.15)) acknowledged.push_back(SubmitAnyJob(world, scale));
    if (world.Chance(0.15)) copy = world.disk;
    InjectFault(world, acknowledged, copy);
  }
  Heal(world, scale);
  Require(world.disk.jobs.size() == acknowledged.size(), "each acknowledged job exists, once");
  const auto all_succeeded = [&] {
    bool all = true;
    for (const int64_t id : acknowledged) {
      const v1::JobState state = world.Job(id).state();
      // Only a person, or more than one bad node, stops a job.
      if (state == v1::PAUSED || state == v1::CANCELLED || state == v1::FAILED)
        world.Apply(core::ResumeJob{id});
      all &= state == v1::SUCCEEDED;
    }
    return all;
  };
  if (world.RunUntil(all_succeeded, 2h)) return;
  for (const auto& [id, job] : world.disk.jobs)
    EXPECT_EQ(job.state(), v1::SUCCEEDED) << id << ": " << job.reason();
}

// Nothing is healed and no one resumes anything, so the jobs must get round the node by themselves.
void RunOneBadNode(World& world, const Scale& scale) {
  for (int i = 0; i < kNodes; ++i) world.StartWorker(NodeName(i), world.Chance(0.3) ? 2 : 1);
  world.Pass(1s);
  world.weather = {.repeat = 0.1, .delay = 0.1};
  const std::string bad = NodeName(world.random());
  std::vector<int64_t> jobs = {SubmitAnyJob(world, scale, 5)};
  if (world.Chance(0.5)) jobs.push_back(SubmitAnyJob(world, scale, 5));
  world.Pass(core::Duration(world.random() % 2 * (world.random() % scale.pause_milliseconds)));
  const uint64_t way = world.random() % 8;
  world.nodes[bad].worker.value().misreads_data = way == 2;
  if (way > 2) Spoil(world, world.nodes[bad].worker.value());
  const auto all_ended = [&] {
    if (way == 0 && world.Chance(0.05)) world.StartWorker(bad, world.nodes[bad].slots);
    if (way == 1 && world.Chance(0.05)) HarmTrainer(world, world.nodes[bad].worker.value());
    return std::ranges::all_of(jobs,
                               [&](int64_t id) { return world.Job(id).state() >= v1::PAUSED; });
  };
  world.RunUntil(all_ended, 2h);
  for (const auto& [id, job] : world.disk.jobs)
    EXPECT_EQ(job.state(), v1::SUCCEEDED) << id << ": " << job.reason();
}

void RunSeeds(const Scale& scale) {
  const auto only = GetEnv("MUSTER_SEED");
  const uint64_t first = std::stoull(only.value_or(GetEnv("MUSTER_FIRST_SEED").value_or("0")));
  const uint64_t count = only ? 1 : std::stoull(GetEnv("MUSTER_SEEDS").value_or("1000"));
  for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(std::format("replay with MUSTER_SEED={}", seed));
    World world(seed, {.large_cluster = seed % 4 == 0 ? 0U : 50U});
    world.audits = seed < 1000 || seed % 49 == 0;
    EXPECT_NO_THROW(seed % 5 == 4 ? RunOneBadNode(world, scale) : RunStorm(world, scale));
  }
}

TEST(Chaos, EverySeedIsSafeAndEnds) { RunSeeds({}); }
TEST(Chaos, EveryShortSeedIsSafeAndEnds) { RunSeeds(kShort); }

}  // namespace
}  // namespace muster::simulation
