// How people share a cluster.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ranges>

#include "common/job/job_file.h"
#include "tests/simulation/world.h"

namespace muster::simulation {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Owners : public testing::Test, public World {
 protected:
  void Slots(int count) {
    StartWorker("n1", count);
    Pass(1s);
  }

  int64_t SubmitAs(const std::string& user, const std::vector<std::string>& overrides = {}) {
    actor = {user, /*is_operator=*/false};
    return Submit(overrides);
  }

  void Limit(const std::string& user, const std::function<void(v1::Limits&)>& set) {
    core::LimitOwner request{user};
    set(request.limits);
    actor = {"root"};
    Apply(request);
  }

  static std::string RefusalOf(const std::function<void()>& request) {
    try {
      request();
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::kRefused);
      return error.what();
    }
    return "";
  }

  std::vector<int64_t> OrderOfStarts() const {
    std::vector<int64_t> jobs;
    for (const v1::Event& event : disk.events) {
      if (event.kind() == "started") jobs.push_back(event.job());
    }
    return jobs;
  }
};

TEST_F(Owners, AUserSteersOnlyTheirOwnJobsAndEachEventSaysWhoAsked) {
  Slots(1);
  const int64_t job = SubmitAs("ann", {"train.steps=1000"});
  actor = {"bob", false};
  for (const core::Input& request :
       std::vector<core::Input>{core::CancelJob{job}, core::PauseJob{job}, core::ResumeJob{job},
                                core::DeleteJob{job}, core::PrioritizeJob{job, 1}})
    EXPECT_THAT(RefusalOf([&] { Apply(request); }), HasSubstr("belongs to ann"));
  actor = {"root"};
  Apply(core::CancelJob{job});
  Apply(core::DeleteJob{job});
  std::vector<std::string> authors;
  authors.reserve(disk.events.size());
  for (const v1::Event& event : disk.events) authors.push_back(event.kind() + " " + event.by());
  EXPECT_THAT(authors,
              ElementsAre("joined ", "submitted ann", "placed ", "cancelled root", "deleted root"));
}

TEST_F(Owners, WhoeverHasUsedLeastLatelyGoesFirstEvenAfterARestart) {
  Slots(1);
  const int64_t first = SubmitAs("ann", {"train.steps=200"});
  const int64_t second = SubmitAs("ann");
  SubmitAs("ann");
  ASSERT_TRUE(RunUntil(first, v1::RUNNING));
  const int64_t late = SubmitAs("bob");
  SubmitAs("bob");
  EXPECT_EQ(Job(second).reason(), "queued behind job 5, as bob has used less lately");
  ASSERT_TRUE(RunUntil(late, v1::RUNNING));
  CrashCoordinator(1s);
  ASSERT_TRUE(RunUntil(3, v1::SUCCEEDED));
  EXPECT_THAT(OrderOfStarts(), ElementsAre(1, 4, 5, 2, 3));
}

TEST_F(Owners, UseFadesByHalfInADay) {
  Slots(2);
  ASSERT_TRUE(RunUntil(SubmitAs("ann", {"train.steps=500", "resources.ranks=2"}), v1::SUCCEEDED));
  const double used = disk.owners.at("ann").recent_slot_seconds();
  EXPECT_NEAR(used, Job(1).slot_seconds(), 0.5);
  now.steady += 24h;
  Pass(1s);
  EXPECT_NEAR(disk.owners.at("ann").recent_slot_seconds(), used / 2, 0.1);
}

TEST_F(Owners, SlotsThatComeFreeTogetherAreSharedOut) {
  for (const char* user : {"ann", "ann", "ann", "ann", "bob", "bob", "bob"}) SubmitAs(user);
  Slots(4);
  for (int64_t job = 1; job <= 7; ++job)
    EXPECT_EQ(Job(job).members_size(), job % 4 == 1 || job % 4 == 2 ? 1 : 0) << job;
}

TEST_F(Owners, ALimitOnSlotsHoldsAnElasticJobAndKeepsNoOneElseWaiting) {
  Slots(4);
  Limit("ann", [](v1::Limits& limits) { limits.set_slots(2); });
  EXPECT_THAT(RefusalOf([&] { SubmitAs("ann", {"resources.ranks=3"}); }),
              HasSubstr("the limit of ann is 2"));
  const int64_t elastic = SubmitAs("ann", {"resources.ranks={min: 1, max: 4}", "train.steps=1000"});
  const int64_t next = SubmitAs("ann");
  ASSERT_TRUE(RunUntil(SubmitAs("bob", {"resources.ranks=2"}), v1::SUCCEEDED));
  EXPECT_EQ(Job(elastic).world_size(), 2);
  EXPECT_THAT(Job(next).reason(), HasSubstr("the limit of ann is 2 slots at once"));
  // Her own urgent job takes a slot from her, though two stand free.
  ASSERT_TRUE(RunUntil(SubmitAs("ann", {"resources.priority=1"}), v1::RUNNING));
  EXPECT_EQ(Job(elastic).world_size(), 1);
  Limit("ann", [](v1::Limits& limits) { limits.set_slots(0); });
  EXPECT_TRUE(Job(next).cannot_fit());
  Limit("ann", [](v1::Limits&) {});
  EXPECT_TRUE(RunUntil([&] { return Job(elastic).world_size() == 4; }));
}

TEST_F(Owners, PriorityChangesInPlaceUpToTheOwnersLimit) {
  Slots(1);
  Limit("bob", [](v1::Limits& limits) { limits.set_priority(0); });
  const int64_t running = SubmitAs("ann", {"train.steps=1000"});
  ASSERT_TRUE(RunUntil(running, v1::RUNNING));
  EXPECT_THAT(RefusalOf([&] { SubmitAs("bob", {"resources.priority=100"}); }),
              HasSubstr("limit of bob is 0"));
  const int64_t waiting = SubmitAs("bob");
  EXPECT_THAT(RefusalOf([&] { Apply(core::PrioritizeJob{waiting, 1}); }),
              HasSubstr("limit of bob is 0"));
  actor = {"root"};
  Apply(core::PrioritizeJob{running, 1});
  EXPECT_EQ(Job(running).generation(), 1);
  Apply(core::PrioritizeJob{waiting, 2});
  ASSERT_TRUE(RunUntil(waiting, v1::SUCCEEDED));
  EXPECT_EQ(Events(running, "preempted").size(), 1);
}

TEST_F(Owners, PastALimitOnBytesNothingNewStartsUntilSomethingIsDeleted) {
  const auto submit = [&](const std::string& data, uint64_t bytes) {
    v1::JobInputs inputs;
    v1::Blob& blob = *inputs.add_train()->mutable_blob();
    blob.set_sha256(data);
    blob.set_size(bytes);
    actor = {"ann", false};
    return SubmitSpec(
        ParseJob("{model: {from: m}, data: {train: t}, train: {steps: 50}}", "job").spec, inputs);
  };
  Limit("ann", [](v1::Limits& limits) { limits.set_stored_bytes(10'000'000); });
  const int64_t first = submit("a", 6'000'000);
  const int64_t same_data = submit("a", 6'000'000);
  EXPECT_THAT(RefusalOf([&] { submit("b", 6'000'000); }), HasSubstr("over the limit of 10"));
  const int64_t small = submit("c", 1'000'000);
  Limit("ann", [](v1::Limits& limits) { limits.set_stored_bytes(5'000'000); });
  Slots(1);
  EXPECT_THAT(Job(small).reason(), HasSubstr("ann stores more than the limit"));
  for (const int64_t job : {first, same_data}) {
    Apply(core::CancelJob{job});
    Apply(core::DeleteJob{job});
  }
  EXPECT_TRUE(RunUntil(small, v1::SUCCEEDED));
}

TEST_F(Owners, AtItsTimeLimitAJobSavesAndPausesAndWaitingDoesNotCount) {
  const int64_t job = SubmitAs("ann", {"train.steps=500", "resources.time_limit=30s"});
  Pass(1min);
  Slots(1);
  ASSERT_TRUE(RunUntil(job, v1::PAUSED));
  EXPECT_TRUE(Job(job).out_of_time());
  EXPECT_NEAR(Job(job).slot_seconds(), 30, 2);
  EXPECT_THAT(Job(job).reason(), HasSubstr("at its resources.time_limit of 30s"));
  Apply(core::ResumeJob{job});
  ASSERT_TRUE(RunUntil(job, v1::SUCCEEDED));
  EXPECT_THAT(Events(job, "rollback"), IsEmpty());
}

TEST_F(Owners, AJobThatCanNeverFitSaysSoUntilItCan) {
  Slots(2);
  StartWorker("n2");
  Pass(1s);
  KillWorker("n2");
  const int64_t job = SubmitAs("ann", {"resources.ranks=3"});
  Pass(10s);
  EXPECT_FALSE(Job(job).cannot_fit()) << "a lost node may come back";
  actor = {"root"};
  EXPECT_THAT(RefusalOf([&] { Apply(core::ForgetNode{"n1"}); }), HasSubstr("only a lost node"));
  Apply(core::ForgetNode{"n2"});
  EXPECT_TRUE(Job(job).cannot_fit());
  EXPECT_THAT(Job(job).reason(), HasSubstr("can never fit this cluster, which has 2 such slots"));
  StartWorker("n2");
  ASSERT_TRUE(RunUntil(job, v1::RUNNING));
  EXPECT_FALSE(Job(job).cannot_fit());
}

// Everyone always has more to run, in jobs of any width, and one of them has a limit.
TEST(Fairness, NoOneStarvesAndAllGetAlikeWhateverTheySubmit) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    SCOPED_TRACE(seed);
    World world(seed, {.usage_half_life = 1h, .usage_ahead = 5s});
    world.audits = false;
    for (const char* node : {"n1", "n2"}) world.StartWorker(node, 2);
    v1::Limits limits;
    limits.set_slots(2);
    world.Apply(core::LimitOwner{"capped", limits});
    const std::map<std::string, std::pair<int, int>> habits = {
        {"flood", {12, 1}},
        {"wide", {2, 4}},
        {"mixed", {3, 0}},
        {"capped", {4, 0}}};  // Jobs queued, and ranks.
    std::map<int64_t, core::Duration> submitted;
    std::map<std::string, double> used;
    core::Duration longest_wait{};
    for (int second = 0; second < 600; ++second, world.Pass(1s)) {
      std::map<std::string, int> queued;
      for (auto job = submitted.begin(); job != submitted.end();) {
        const v1::Job& record = world.Job(job->first);
        longest_wait = std::max(longest_wait, world.now.steady - job->second);
        if (record.state() == v1::SUCCEEDED) used[record.owner()] += record.slot_seconds();
        queued[record.owner()] += record.state() == v1::SUCCEEDED ? 0 : 1;
        job = record.state() == v1::SUCCEEDED ? submitted.erase(job) : std::next(job);
      }
      for (const auto& [owner, habit] : habits) {
        if (queued[owner] >= habit.first) continue;
        world.actor = {owner, false};
        const uint64_t ranks =
            habit.second > 0 ? habit.second : 1 + world.random() % (owner == "capped" ? 2 : 3);
        submitted[world.Submit({std::format("resources.ranks={}", ranks),
                                std::format("train.steps={}", 20 + world.random() % 60)})] =
            world.now.steady;
      }
    }
    EXPECT_LT(longest_wait, 150s);
    const auto [least, most] = std::ranges::minmax(std::views::values(used));
    EXPECT_EQ(used.size(), habits.size());
    EXPECT_GT(least, 0.85 * most);
  }
}

}  // namespace
}  // namespace muster::simulation
