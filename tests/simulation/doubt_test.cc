// Stories of passing errors, half-broken nodes and operators' mistakes.

#include <gmock/gmock.h>

#include "common/records/records.h"
#include "tests/simulation/story.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;
using testing::StartsWith;

class Doubt : public Story {
 protected:
  FakeWorker& Worker(const std::string& name) { return nodes[name].worker.value(); }

  void LoseLatestCheckpoint(int64_t job) {
    disk.lost_blobs.insert(Job(job).checkpoints().rbegin()->manifest().shards(0).sha256());
  }
};

TEST_F(Doubt, AnErrorThatPassesCostsNoCheckpoint) {
  const int64_t job = Begin(1, {});
  Apply(core::PauseJob{job});
  ASSERT_TRUE(RunUntil(job, v1::PAUSED));
  const int64_t step = Job(job).step();
  Worker("n1").defect = v1::Failure::BAD_CHECKPOINT;
  Apply(core::ResumeJob{job});
  Pass(5s);
  EXPECT_EQ(CheckpointStepOf(Job(job)), step);
  Worker("n1").defect.reset();
  ASSERT_TRUE(RunUntil(job, v1::SUCCEEDED));
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Doubt, ALostCheckpointIsSetAsideAndTriedAgainAtAResume) {
  const int64_t job = Begin(1, {});
  LoseLatestCheckpoint(job);
  EndRank(job, 0);
  ASSERT_TRUE(RunUntil([&] { return Job(job).step() == 10; }));
  Apply(core::CancelJob{job});
  EXPECT_THAT(Job(job).set_aside(), SizeIs(1));
  disk.lost_blobs.clear();
  Apply(core::ResumeJob{job});
  EXPECT_EQ(Job(job).step(), 20);
  ExpectSuccess(job, 1);
}

TEST_F(Doubt, ASetAsideCheckpointGoesOnceTheJobHasSavedPastIt) {
  const int64_t job = Begin(1, {});
  LoseLatestCheckpoint(job);
  EndRank(job, 0);
  ASSERT_TRUE(RunUntil([&] { return !Job(job).set_aside().empty(); }));
  ASSERT_TRUE(RunUntil([&] { return Job(job).set_aside().empty(); }));
  EXPECT_EQ(CheckpointStepOf(Job(job)), 20);
}

TEST_F(Doubt, AnOlderDatabaseSendsAJobToItsCheckpointAndBlamesNoRank) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  const FakeDisk copy = disk;
  Pass(10s);
  PutBack(copy, 1s);
  ExpectSuccess(job, 0);
  EXPECT_THAT(Events(job, "failure"), ElementsAre(HasSubstr("put back from an older copy")));
}

TEST_F(Doubt, AnIdThatIsUsedAgainDoesNotGetTheOldJobsTrainer) {
  StartWorker("n1");
  Pass(1s);
  const FakeDisk copy = disk;
  const int64_t forgotten = Submit({"train.steps=100"});
  Pass(2s);
  nodes["n1"].mute = true;
  PutBack(copy, 1s);
  const int64_t job = Submit({"train.steps=30"});
  nodes["n1"].mute = false;
  ASSERT_EQ(job, forgotten);
  ExpectSuccess(job, 0);
  EXPECT_EQ(Job(job).result().weights_sha256(), Job(job).spec().name() + " after 30");
}

TEST_F(Doubt, ARankThatHangsInsideACollectiveIsReplacedByTheSpare) {
  const int64_t job = Begin(3, {"resources.ranks=2"});
  TrainerOf(job, 1).hung = TrainerOf(job, 1).hung_in_collective = true;
  Pass(45s);
  EXPECT_THAT(NodesOf(job), ElementsAre("n1", "n3"));
  EXPECT_THAT(Events(job, "failure"), ElementsAre(StartsWith("rank 1 on n2 hung")));
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Doubt, ASurvivorThatHangsIsNotKeptWhileItsJobWaits) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  TrainerOf(job, 0).hung = TrainerOf(job, 0).hung_in_collective = true;
  KillWorker("n2");
  Pass(45s);
  EXPECT_THAT(Events(job, "failure"), Contains(StartsWith("rank 0 on n1 hung")));
  EXPECT_THAT(NodesOf(job), IsEmpty());
}

TEST_F(Doubt, ARestartedCoordinatorRemembersTheJobsPace) {
  const int64_t job = Begin(2, {});
  TrainerOf(job, 0).hung = true;
  Pass(1s);
  CrashCoordinator(1s);
  Pass(35s);
  EXPECT_THAT(Events(job, "failure"), ElementsAre(HasSubstr("made no progress")));
}

TEST_F(Doubt, ACloneIsRefusedAndEvictsNoOne) {
  const int64_t job = Begin(1, {});
  EXPECT_THAT(JoinAsClone("n1"), HasSubstr("--state-dir is a copy"));
  ExpectSuccess(job, 0);
}

TEST_F(Doubt, AnElasticJobGoesOnWithoutANodeThatIsTooSmall) {
  const int64_t job = Begin(2, {"resources.ranks={min: 2, max: 3}"});
  StartWorker("small");
  Worker("small").defect = v1::Failure::OUT_OF_MEMORY;
  Worker("small").steps_before_defect = 1;
  ExpectSuccess(job, 0);
  EXPECT_THAT(Events(job, "failure"), ElementsAre(HasSubstr("goes on without small")));
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Doubt, AJobThatCannotDoWithoutThatNodeSavesBeforeItFails) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  EndRank(job, 1, v1::Failure::OUT_OF_MEMORY);
  ASSERT_TRUE(RunUntil(job, v1::FAILED));
  EXPECT_EQ(CheckpointStepOf(Job(job)), 25);
}

TEST_F(Doubt, AJobIsBlamedOnceASecondNodeSaysTheSame) {
  for (const char* name : {"n1", "n2", "n3"}) {
    StartWorker(name);
    Worker(name).defect = v1::Failure::PERMANENT;
  }
  Pass(1s);
  const int64_t job = Submit({});
  ASSERT_TRUE(RunUntil(job, v1::FAILED));
  EXPECT_EQ(Job(job).launches(), 2);
  EXPECT_EQ(Job(job).restarts(), 0);
}

TEST_F(Doubt, AFlappingNodeSpendsOnlySoManyOfAnElasticJobsRestarts) {
  const int64_t job = Begin(
      2, {"resources.ranks={min: 1, max: 2}", "train.steps=100000", "recovery.max_restarts=4"});
  for (int reboots = 0; reboots < 8; ++reboots) {
    StartWorker("n2");
    Pass(5s);
  }
  EXPECT_EQ(Job(job).state(), v1::RUNNING);
}

TEST_F(Doubt, TheRankThatMisreadTheDataIsFoundEvenIfItIsRankZero) {
  for (const char* name : {"n1", "n2", "n3"}) StartWorker(name);
  Worker("n1").misreads_data = true;
  Pass(1s);
  const int64_t job = Submit({"resources.ranks=2"});
  ASSERT_TRUE(RunUntil([&] { return Job(job).step() > 0; }));
  EXPECT_THAT(NodesOf(job), Each(Not("n1")));
  ExpectSuccess(job, 0);
}

TEST_F(Doubt, ACutOffCoordinatorCostsNothingHoweverLongItLasts) {
  const int64_t job = Begin(3, {"resources.ranks=2", "train.steps=5000"});
  for (const auto length : {6s, 3s, 300s}) {
    cut_off = true;
    Pass(length);
    cut_off = false;
    Pass(10s);
  }
  ExpectSuccess(job, 0);
  EXPECT_EQ(Job(job).generation(), 1);
}

TEST_F(Doubt, ANodeThatStaysSilentOnceTheOthersAreBackIsLost) {
  const int64_t job = Begin(3, {"resources.ranks=2"});
  cut_off = true;
  KillWorker("n2", /*closes_stream=*/false);
  Pass(20s);
  EXPECT_THAT(Job(job).reason(), HasSubstr("the coordinator's own link"));
  cut_off = false;
  Pass(12s);
  EXPECT_THAT(NodesOf(job), ElementsAre("n1", "n3"));
  ExpectSuccess(job, 1);
}

TEST_F(Doubt, AFullDiskAtTheExportPassesItToAPeerOrWaits) {
  const int64_t job = Begin(2, {"resources.ranks=2"});
  Worker("n1").disk_is_full = Worker("n2").disk_is_full = true;
  Pass(5min);
  EXPECT_THAT(Job(job).reason(), HasSubstr("the disk is full"));
  Worker("n2").disk_is_full = false;
  ExpectSuccess(job, 0);
  EXPECT_EQ(Job(job).launches(), 2);
}

TEST_F(Doubt, AResultIsKeptOnAnotherWorkerWhenItsHolderIsLost) {
  const int64_t job = Begin(2, {"train.steps=30"});
  ExpectSuccess(job, 0);
  KillWorker("n1");
  Pass(10s);
  ASSERT_THAT(Job(job).result_copies(), SizeIs(2));
  EXPECT_EQ(Job(job).result_copies(1).node(), "n2");
  EXPECT_TRUE(Job(job).result_copies(1).on_disk());
}

}  // namespace
}  // namespace muster::simulation
