#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/simulation/story.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

TEST_F(Story, AJobThatRunsOutOfMemoryFailsWithTheNodesName) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  EndRank(job, 1, v1::Failure::OUT_OF_MEMORY);
  ASSERT_TRUE(RunUntil(job, v1::FAILED));
  EXPECT_THAT(Job(job).reason(), StartsWith("rank 1 on n2: "));
  EXPECT_EQ(Job(job).restarts(), 0);
}

TEST_F(Story, ASilentNodeIsNoticedWithinFiveSecondsAndItsReplacementTakesItsRank) {
  const int64_t job = Begin(3, {"resources.ranks=2"});
  nodes["n1"].mute = true;
  Pass(3s);
  EXPECT_EQ(StateOf("n1"), v1::READY);
  Pass(2s);
  EXPECT_EQ(StateOf("n1"), v1::LOST);
  EXPECT_THAT(NodesOf(job), ElementsAre("n3", "n2"));
  nodes["n1"].mute = false;
  Pass(2s);
  EXPECT_THAT(nodes["n1"].worker.value().trainers, IsEmpty());
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Story, AJobThatNeedsACancelledJobsModelFailsAndSaysHowToGoOn) {
  const int64_t first = Begin(1, {});
  const int64_t second = Submit({std::format("model.from=job:{}", first)});
  const int64_t third = Submit({std::format("model.from=job:{}", second)});
  Apply(core::CancelJob{first});
  EXPECT_THAT(Job(second).reason(), HasSubstr("`jobctl resume 1`, then `jobctl resume 2`"));
  EXPECT_EQ(Job(third).state(), v1::FAILED);
  Apply(core::ResumeJob{first});
  Apply(core::ResumeJob{second});
  EXPECT_EQ(Job(second).reason(), "waiting for the model of job 1");
}

TEST_F(Story, AJobWaitsForThePredictionsThatItTrainsOn) {
  const int64_t first = Begin(2, {"data.test=0.1"});
  const int64_t second = Submit({std::format("data.train=[train.jsonl, 'job:{}']", first)});
  Pass(1s);
  EXPECT_EQ(Job(second).reason(), "waiting for the predictions of job 1");
  EXPECT_THAT(NodesOf(second), IsEmpty());
  Apply(core::CancelJob{first});
  EXPECT_THAT(Job(second).reason(), HasSubstr("whose predictions it needs, is CANCELLED"));
}

TEST_F(Story, ANodeThatIsHeardButCannotHearIsLostToo) {
  const int64_t job = Begin(3, {"resources.ranks=2"});
  nodes["n2"].deaf = true;
  ExpectSuccess(job, 1);
  EXPECT_EQ(StateOf("n2"), v1::LOST);
}

TEST_F(Story, CheckpointModeRestartsEveryRankFromDisk) {
  const int64_t job = Begin(3, {"resources.ranks=2", "recovery.mode=checkpoint"});
  KillWorker("n2");
  ASSERT_TRUE(RunUntil(job, v1::RECOVERING));
  EXPECT_EQ(Job(job).step(), 20);
  EXPECT_EQ(Job(job).launches(), 4);
  ExpectSuccess(job, 1);
}

TEST_F(Story, AJobWaitsForASlotSaysWhyAndSavesWhatItsSurvivorHolds) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  KillWorker("n2");
  Pass(1s);
  EXPECT_EQ(Job(job).reason(), "needs 2 slots; it has 1, 0 are free, n2 is lost");
  Pass(35s);
  EXPECT_THAT(NodesOf(job), IsEmpty());
  EXPECT_EQ(Job(job).checkpoints().rbegin()->manifest().loop().step(), 25);
  ExpectSuccess(Submit({}), 0);  // A job that can't fit holds no other back.
  StartWorker("n3");
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Story, AHungRankIsNamedAndItsWaitingPeersAreNot) {
  const int64_t job = Begin(3, {"resources.ranks=3"});
  TrainerOf(job, 1).hung = true;
  Pass(25s);
  EXPECT_EQ(Job(job).restarts(), 0);
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "failure"), ElementsAre(StartsWith("rank 1 on n2 made no progress")));
  EXPECT_EQ(Job(job).launches(), 4);
}

TEST_F(Story, ALongDownloadIsNotAHang) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  EndRank(job, 0);
  Pass(100ms);
  TrainerOf(job, 0).ticks_to_load = 36'000;
  Pass(1h);
  ExpectSuccess(job, 1);
}

TEST_F(Story, AStepThatFinishedOnOneRankOnlyIsKept) {
  const int64_t job = Begin(3, {"resources.ranks=3"});
  weather.tear = 1;
  Pass(100ms);
  weather.tear = 0;
  EndRank(job, 2);
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Story, APowerCutIsOneFailureHoweverManyNodesItTakes) {
  const int64_t job = Begin(4, {"resources.ranks=4"});
  CrashCoordinator(10s);
  for (const auto& [name, node] : nodes) KillWorker(name);
  for (const char* name : {"n1", "n2", "n3", "n4"}) {
    Pass(11s);
    StartWorker(name);
  }
  ExpectSuccess(job, 1);
}

TEST_F(Story, NeitherAFrozenCoordinatorNorAChangedDateLosesANode) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  now.steady += 1h;
  Apply(core::Tick{});
  now.wall -= 86'400'000;
  ExpectSuccess(job, 0);
}

TEST_F(Story, CrashesBackOffAndThenUseUpTheBudget) {
  StartWorker("n1");
  const int64_t job = Submit({"recovery.max_restarts=4"});
  std::vector<core::Duration> starts;
  while (Job(job).state() != v1::FAILED) {
    ASSERT_TRUE(RunUntil([&] { return Job(job).world_size() == 1; }));
    starts.push_back(now.steady);
    Pass(100ms);
    EndRank(job, 0);
    Pass(100ms);
  }
  ASSERT_EQ(starts.size(), 5);
  EXPECT_LT(starts[1] - starts[0], 1s);
  EXPECT_GT(starts[4] - starts[3], 4s);
  EXPECT_THAT(Job(job).reason(), HasSubstr("max_restarts (4) is used up"));
  EXPECT_EQ(StateOf("n1"), v1::READY);  // The job had nowhere else to go.
  Apply(core::ResumeJob{job});
  ExpectSuccess(job, 4);
}

TEST_F(Story, ANodeOnWhichRanksKeepDyingIsQuarantinedForAWhile) {
  const int64_t job = Begin(1, {});
  for (int deaths = 0; deaths < 3; ++deaths) {
    if (deaths == 2) StartWorker("n2");
    Pass(2s);
    EndRank(job, 0);
  }
  Pass(1s);
  EXPECT_EQ(StateOf("n1"), v1::QUARANTINED);
  EXPECT_THAT(NodesOf(job), ElementsAre("n2"));
  Pass(31min);
  EXPECT_EQ(StateOf("n1"), v1::READY);
}

TEST_F(Story, ReplicasThatDisagreeAreNotSaved) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  for (const int rank : {0, 1}) {
    v1::JournalEntry entry;
    entry.mutable_part()->mutable_loop()->set_step(25);
    entry.mutable_part()->set_fingerprint(rank);
    nodes[NodesOf(job)[rank]].worker.value().Record(TrainerOf(job, rank), entry);
  }
  ASSERT_TRUE(RunUntil(job, v1::RECOVERING));
  EXPECT_EQ(Job(job).step(), 20);
  EXPECT_THAT(Events(job, "failure"), ElementsAre(HasSubstr("other weights")));
}

TEST_F(Story, TheLastCheckpointsAreKeptAndSoIsTheBest) {
  const int64_t job = Begin(1, {"train.steps=85"});
  ExpectSuccess(job, 0);
  std::vector<int64_t> steps;
  for (const v1::Checkpoint& kept : Job(job).checkpoints())
    steps.push_back(kept.manifest().loop().step());
  EXPECT_THAT(steps, ElementsAre(30, 70, 80));
}

TEST_F(Story, RanksOfOneJobRunOneBuild) {
  for (const char* name : {"new", "old"}) {
    StartWorker(name);
    nodes[name].worker.value().hello.mutable_platform()->set_build(name);
  }
  const int64_t job = Submit({"resources.ranks=2"});
  Pass(5s);
  EXPECT_THAT(Job(job).reason(), HasSubstr("different builds"));
  EXPECT_THAT(NodesOf(job), IsEmpty());
}

TEST_F(Story, AnElasticJobGrowsWithoutSpendingARestart) {
  for (const std::string mode : {"live", "checkpoint"}) {
    KillWorker("late");
    Pass(5s);
    const int64_t job = Begin(1, {"resources.ranks={min: 1, max: 2}", "recovery.mode=" + mode});
    StartWorker("late");
    Pass(2s);
    EXPECT_EQ(Job(job).world_size(), 2);
    ExpectSuccess(job, 0);
    EXPECT_THAT(Events(job, "rollback"), IsEmpty());
  }
}

TEST_F(Story, WithNoSnapshotsALostShardSendsTheJobBackToItsCheckpointForOneRestart) {
  const int64_t job =
      Begin(3, {"resources.ranks=2", "parallel.shard=vocabulary", "recovery.mode=checkpoint"});
  KillWorker("n2");
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), ElementsAre(HasSubstr("the checkpoint of step 20")));
  EXPECT_EQ(Events(job, "failure").size(), 1);
}

TEST_F(Story, ReplicasShrinkAndGrowWholeAndKeepEveryPartOfTheState) {
  const int64_t job = Begin(4, {"resources.ranks={min: 2, max: 4}", "parallel.pipeline=2"});
  KillWorker("n1");
  Pass(10s);
  EXPECT_THAT(NodesOf(job), ElementsAre("n3", "n2"));
  StartWorker("n5");
  EXPECT_TRUE(RunUntil([&] { return Job(job).world_size() == 4; }));
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Story, BothCopiesOfOnePartAreTheLossOfTheState) {
  const int64_t job = Begin(6, {"resources.ranks=4", "parallel.tensor=2"});
  EndRank(job, 0);
  EndRank(job, 2);
  ASSERT_TRUE(RunUntil(job, v1::SUCCEEDED));
  EXPECT_EQ(Events(job, "rollback").size(), 1);
}

TEST_F(Story, WithNoSnapshotsAShardedJobSavesBeforeItMovesOrGrows) {
  const int64_t job = Begin(
      2, {"resources.ranks={min: 2, max: 3}", "parallel.shard=all", "recovery.mode=checkpoint"});
  StartWorker("n3");
  EXPECT_TRUE(RunUntil([&] { return Job(job).world_size() == 3; }));
  Pass(3s);
  Apply(core::DrainNode{"n1"});
  ExpectSuccess(job, 0);
  EXPECT_EQ(Events(job, "released").size(), 2);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

}  // namespace
}  // namespace muster::simulation
