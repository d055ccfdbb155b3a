// A divided model goes on from the snapshots in its ranks' memory.

#include <gmock/gmock.h>

#include "tests/simulation/story.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Snapshots : public Story {
 protected:
  std::vector<int64_t> LaunchesOf(int64_t job) const {
    std::vector<int64_t> launches;
    for (const v1::Member& member : Job(job).members()) launches.push_back(member.launch());
    return launches;
  }

  void AwaitWorkOn(int64_t job, int ranks) {
    ASSERT_TRUE(RunUntil([&] {
      return Job(job).world_size() == ranks && Job(job).state() == v1::RUNNING &&
             !Job(job).handing_over();
    })) << Job(job).reason();
    const int64_t step = Job(job).step();
    ASSERT_TRUE(RunUntil([&] { return Job(job).step() > step + 5; })) << Job(job).reason();
  }
};

TEST_F(Snapshots, TheSurvivorsOfAKillKeepTheirProcesses) {
  const int64_t job = Begin(4, {"resources.ranks=3", "parallel.shard=vocabulary"});
  Pass(200ms);
  KillWorker("n2", true);
  ASSERT_TRUE(RunUntil(job, v1::RECOVERING));
  AwaitWorkOn(job, 3);
  EXPECT_THAT(LaunchesOf(job), ElementsAre(1, 4, 3));
  EXPECT_THAT(Events(job, "rollback"), ElementsAre(HasSubstr("to the snapshot of step 24")));
  ExpectSuccess(job, 1);
}

TEST_F(Snapshots, AnElasticJobMakesRoomFromMemoryAndLosesNoStep) {
  const int64_t job =
      Begin(3, {"resources.ranks={min: 2, max: 3}", "parallel.shard=all", "train.steps=1000"});
  const int64_t urgent = Submit({"resources.priority=1"});
  ASSERT_TRUE(RunUntil(urgent, v1::RUNNING));
  AwaitWorkOn(job, 2);
  EXPECT_THAT(LaunchesOf(job), ElementsAre(1, 2));
  EXPECT_THAT(Events(job, "preempted"), ElementsAre(HasSubstr("gives up 1 slot")));
  EXPECT_THAT(Events(job, "released"), IsEmpty());
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
  ExpectSuccess(job, 0);
}

TEST_F(Snapshots, AMachineWithTwoRanksMayDieWhole) {
  for (const char* name : {"n1", "n2"}) StartWorker(name, 2);
  const int64_t job = Begin(0, {"resources.ranks=4", "parallel.pipeline=4"});
  for (const v1::Member& member : Job(job).members())
    EXPECT_NE(Job(job).members(member.keeper()).node(), member.node());
  KillWorker("n1", true);
  StartWorker("n3", 2);
  ExpectSuccess(job, 1);
  EXPECT_THAT(Events(job, "rollback"), testing::Each(HasSubstr("to the snapshot of")));
  EXPECT_EQ(Job(job).launches(), 6);
}

TEST_F(Snapshots, IfBothHoldersDieTheJobUsesItsCheckpointAndSaysSo) {
  const int64_t job = Begin(5, {"resources.ranks=3", "parallel.shard=all"});
  for (const char* name : {"n1", "n2"}) KillWorker(name, true);
  ASSERT_TRUE(RunUntil(job, v1::SUCCEEDED));
  EXPECT_THAT(Events(job, "rollback"),
              ElementsAre(HasSubstr("checkpoint of step 20; no snapshot")));
}

TEST_F(Snapshots, WhereverAKillOrTwoFallNoStateIsLost) {
  const int64_t job =
      Begin(3, {"resources.ranks=3", "parallel.shard=all", "recovery.max_restarts=1000"});
  for (int first = 0; first < 5; ++first) {
    for (int second = 0; second < 12; ++second) {
      // The second strikes the first one's replacement: as it loads, joins, restores or copies.
      for (const int ticks : {first, second}) {
        Pass(ticks * 100ms);
        KillWorker("n2", true);
        StartWorker("n2");
      }
      Pass(300ms);
      Apply(core::DrainNode{"n2", false});  // So many deaths would put it in quarantine.
      if (Job(job).step() > 900) return;
      AwaitWorkOn(job, 3);
      ASSERT_THAT(LaunchesOf(job), ElementsAre(1, testing::_, 3)) << first << " " << second;
    }
  }
}

TEST_F(Snapshots, AnElasticJobShrinksAndGrowsWithNoCheckpoint) {
  const int64_t job = Begin(3, {"resources.ranks={min: 2, max: 4}", "parallel.shard=all"});
  StartWorker("n4");
  AwaitWorkOn(job, 4);
  Apply(core::DrainNode{"n1", true});
  AwaitWorkOn(job, 3);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
  KillWorker("n3", true);
  AwaitWorkOn(job, 2);
  EXPECT_THAT(LaunchesOf(job), testing::UnorderedElementsAre(2, 4));
  ExpectSuccess(job, 1);
}

TEST_F(Snapshots, ARankThatIsLeftOverIsOneThatTheSnapshotCanDoWithout) {
  const int64_t job =
      Begin(4, {"resources.ranks={min: 2, max: 4}", "parallel={shard: all, tensor: 2}"});
  KillWorker("n1", true);
  AwaitWorkOn(job, 2);
  EXPECT_THAT(LaunchesOf(job), testing::UnorderedElementsAre(2, 4));
}

TEST_F(Snapshots, WithNoRoomForThemAJobGrowsThroughACheckpoint) {
  const int64_t job = Begin(2, {"resources.ranks={min: 2, max: 3}", "parallel.shard=all"});
  nodes["n1"].worker.value().lacks_room_for_snapshots = true;
  StartWorker("n3");
  AwaitWorkOn(job, 3);
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
  ExpectSuccess(job, 0);
}

TEST_F(Snapshots, SurvivorsWaitOutARebootUnlessAnotherJobWaitsToo) {
  const int64_t job = Begin(2, {"resources.ranks=2", "parallel.pipeline=2"});
  KillWorker("n2", true);
  Pass(5min);
  EXPECT_THAT(LaunchesOf(job), ElementsAre(1));
  const int64_t other = Submit({"train.steps=10"});
  EXPECT_TRUE(RunUntil(other, v1::SUCCEEDED));
  EXPECT_THAT(Events(job, "rollback"), ElementsAre(HasSubstr("checkpoint of step 20")));
}

}  // namespace
}  // namespace muster::simulation
