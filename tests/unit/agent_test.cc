// The real agent and real processes, with the network and the trainer faked.

#include "worker/agent/agent.h"

#include "common/base/waiting.h"
#include "common/os/process.h"
#include "common/records/records.h"
#include "tests/unit/testing.h"

namespace muster {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

class FakeTransport final : public BlobTransport {
 public:
  FakeTransport(const BlobStore& own, const BlobStore& remote) : own_(own), remote_(remote) {}

  void Download(const std::string& address, const v1::Blob& blob, const std::stop_token& /*stop*/,
                const std::function<void(uint64_t)>& progress) override {
    if (address == "bad disk") Fail(ErrorKind::kSystem, "Input/output error");
    Copy(remote_, own_, blob);
    progress(blob.size());
  }
  void Upload(const v1::Blob& blob, const std::stop_token& /*stop*/) override {
    Copy(own_, remote_, blob);
  }

  std::atomic<bool> reachable = true;
  std::atomic<bool> full = false;

 private:
  void Copy(const BlobStore& from, const BlobStore& to, const v1::Blob& blob) const {
    if (!reachable) Fail(ErrorKind::kUnreachable, "away");
    if (full) Fail(ErrorKind::kSystem, "the disk is full");
    if (!from.Has(blob)) Fail(ErrorKind::kNotFound, "missing");
    to.Import(from.PathOf(blob));
  }

  const BlobStore& own_;
  const BlobStore& remote_;
};

class WorkerAgent : public testing::Test {
 protected:
  WorkerAgent() { context.connected = true; }

  v1::Orders OrdersFor(const std::string& behaviour, int64_t launch = 1) const {
    v1::Orders orders;
    v1::Assignment& assignment = *orders.add_assignments();
    assignment.set_job(7);
    assignment.set_launch(launch);
    assignment.mutable_placement()->set_generation(1);
    assignment.mutable_start()->mutable_spec()->set_name(behaviour);
    *assignment.mutable_start()->mutable_inputs()->add_train() = MakeFile("train.jsonl", data);
    return orders;
  }

  // Returns the first report that satisfies the condition.
  v1::Report Await(const std::function<bool(const v1::Report&)>& condition) {
    for (const auto deadline = Clock::now() + 60s; Clock::now() < deadline;
         std::this_thread::sleep_for(2ms)) {
      if (v1::Report report = agent.NextReport(); condition(report)) return report;
    }
    throw std::runtime_error("timed out");
  }
  v1::Report AwaitGeneration(int64_t generation) {
    return Await([&](const v1::Report& report) {
      return report.ranks(0).progress().generation() == generation;
    });
  }
  v1::Failure AwaitFailure() {
    const auto failed = [](const v1::Report& report) {
      return !report.journal().empty() && report.journal().rbegin()->has_failure();
    };
    return Await(failed).journal().rbegin()->failure();
  }

  Scratch scratch;
  BlobStore store{scratch / "own"};
  BlobStore remote{scratch / "remote"};
  v1::Blob data = remote.Add("data");
  FakeTransport transport{store, remote};
  WorkerContext context{
      {.program = SiblingProgram("fake_trainer")}, store, transport, /*cache_bytes=*/10};
  Agent agent{context};
};

TEST_F(WorkerAgent, KeepsATrainerThroughGenerationsAndKillsItWhenNoLongerOrdered) {
  v1::Orders orders = OrdersFor("run");
  agent.Obey(orders);
  const int pid = AwaitGeneration(1).ranks(0).pid();
  EXPECT_TRUE(store.Verify(data));
  orders.mutable_assignments(0)->mutable_placement()->set_generation(2);
  agent.Obey(orders);
  EXPECT_EQ(AwaitGeneration(2).ranks(0).pid(), pid);

  agent.Obey(OrdersFor("run", /*launch=*/2));
  const v1::Report report = AwaitGeneration(1);
  EXPECT_EQ(InspectProcess(pid).state, 0);  // Before the slot was given to the next.
  EXPECT_TRUE(report.journal().empty());
}

TEST_F(WorkerAgent, ReportsACrashAfterTheLastWordsAndOnlyOnce) {
  v1::Orders orders = OrdersFor("crash");
  agent.Obey(orders);
  EXPECT_EQ(AwaitFailure().message(), "the trainer exited with code 3");
  const v1::Report report = agent.NextReport();
  ASSERT_EQ(report.journal_size(), 3);
  EXPECT_EQ(report.journal(1).log().text(), "\uFFFD\uFFFD[2Jlast");
  orders.set_journal_ack(2);
  agent.Obey(orders);
  EXPECT_EQ(agent.NextReport().journal(0).sequence(), 3);
  EXPECT_EQ(agent.NextReport().ranks(0).pid(), report.ranks(0).pid());
}

TEST_F(WorkerAgent, KillsAFrozenTrainer) {
  agent.Obey(OrdersFor("freeze"));
  EXPECT_THAT(AwaitFailure().message(), HasSubstr("frozen"));
}

TEST_F(WorkerAgent, ReplacesADamagedInputAndGivesUpOnOneThatIsGone) {
  scratch.Write(store.PathOf(data), "dbta");
  agent.Obey(OrdersFor("run"));
  AwaitGeneration(1);
  EXPECT_EQ(ReadFile(store.PathOf(data)), "data");

  data = DescribeFile(scratch.Write("other", "never uploaded"));
  agent.Obey(OrdersFor("run", 2));
  EXPECT_EQ(AwaitFailure().kind(), v1::Failure::PERMANENT);
}

TEST_F(WorkerAgent, PassesOverAPeersFailingDiskButTakesItForNoDamage) {
  v1::BlobSource source;
  source.add_addresses("bad disk");
  const auto fetch = [&] { context.cache.Fetch(source, {}, [](uint64_t) {}); };
  *source.mutable_blob() = data;
  fetch();
  EXPECT_TRUE(store.Verify(data));

  *source.mutable_blob() = DescribeFile(scratch.Write("other", "only on that peer"));
  EXPECT_THAT(ErrorOf(fetch, ErrorKind::kSystem), HasSubstr("Input/output"));
}

TEST_F(WorkerAgent, APartIsReportedOnlyOnceItHasLeftTheNodeAndAnOutageHoldsUpNoStep) {
  store.Add("data");
  transport.reachable = false;
  agent.Obey(OrdersFor("save"));
  const v1::Blob last = DescribeFile(scratch.Write("last", "shard 3"));
  EXPECT_TRUE(Await([&](const v1::Report&) { return store.Has(last); }).journal().empty());
  transport.reachable = true;
  Await([](const v1::Report& report) {
    return !report.journal().empty() && report.journal().rbegin()->part().loop().step() == 3;
  });
  EXPECT_TRUE(remote.Verify(last));
}

TEST_F(WorkerAgent, AFullDiskFailsTheSaveAndNotTheTrainer) {
  store.Add("data");
  transport.full = true;
  agent.Obey(OrdersFor("save"));
  const v1::Report report = Await([](const v1::Report& seen) { return seen.journal_size() == 3; });
  for (const v1::JournalEntry& entry : report.journal())
    EXPECT_THAT(entry.save_failed(), HasSubstr("the disk is full"));
}

TEST_F(WorkerAgent, HoldsWhatItIsToldToAndBoundsTheRest) {
  v1::Orders orders;
  const v1::Blob shard = *orders.add_hold()->mutable_blob() =
      remote.Add("a shard, larger than the cache");
  const v1::Blob gone = *orders.add_hold()->mutable_blob() =
      DescribeFile(scratch.Write("gone", "gone"));
  const v1::Blob old = store.Add("old one");
  fs::last_write_time(store.PathOf(old), fs::file_time_type::clock::now() - 1h);
  const v1::Blob recent = store.Add("new one");
  agent.Obey(orders);
  const v1::Report report =
      Await([](const v1::Report& seen) { return seen.held_size() + seen.unable_size() == 2; });
  EXPECT_THAT(report.held(), ElementsAre(shard.sha256()));
  EXPECT_THAT(report.unable(), ElementsAre(gone.sha256()));
  agent.Obey({});
  context.cache.Sweep();
  EXPECT_THAT((std::vector{store.Has(shard), store.Has(old), store.Has(recent)}),
              ElementsAre(false, false, true));
}

TEST_F(WorkerAgent, KeepsAShardThatIsWrittenAgainJustAsItIsLetGo) {
  const BlobStore& store = context.cache.store();
  v1::BlobSource held;
  *held.mutable_blob() = store.Add("shard");
  fs::last_write_time(store.PathOf(held.blob()), fs::file_time_type::clock::now() - 1min);
  context.cache.Hold({held});
  context.cache.Sweep();
  store.Touch(held.blob());
  context.cache.Hold({});
  context.cache.Sweep();
  EXPECT_TRUE(store.Has(held.blob()));
}

TEST_F(WorkerAgent, KeepsACheckpointWhileItsTrainerWaitsForAGroup) {
  v1::Orders orders = OrdersFor("wait");
  v1::Assignment& assignment = *orders.mutable_assignments(0);
  v1::Launch& launch = *assignment.mutable_start();
  const v1::Blob shard = remote.Add("shard");
  *launch.mutable_checkpoint()->mutable_index() = remote.Add("index");
  *launch.mutable_checkpoint()->add_shards() = *launch.add_copies()->mutable_blob() = shard;
  agent.Obey(orders);
  EXPECT_EQ(AwaitGeneration(1).ranks(0).progress().phase(), v1::STANDBY);
  context.cache.Sweep();
  EXPECT_TRUE(store.Has(shard));

  assignment.mutable_placement()->set_generation(2);
  assignment.mutable_placement()->set_world_size(1);
  agent.Obey(orders);
  AwaitGeneration(2);
  context.cache.Sweep();
  EXPECT_FALSE(store.Has(shard));
}

TEST_F(WorkerAgent, SurvivesOrdersThatChangeFasterThanTrainersStart) {
  std::jthread reporter([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      context.journal.AwaitNextReport(stop);
      agent.NextReport();
    }
  });
  std::mt19937 random(1);
  for (int launch = 1; launch <= 60; ++launch) {
    agent.Obey(OrdersFor(std::array{"run", "save", "crash"}.at(launch % 3), launch));
    std::this_thread::sleep_for(std::chrono::milliseconds(random() % 20));
  }
  agent.Obey(OrdersFor("run", 100));
  EXPECT_EQ(AwaitGeneration(1).ranks(0).launch(), 100);
}

TEST_F(WorkerAgent, ReplacesATrainerWhoseNumbersWereGivenOutAgain) {
  v1::Orders orders = OrdersFor("run");
  orders.mutable_assignments(0)->set_tag("first");
  agent.Obey(orders);
  const int pid = AwaitGeneration(1).ranks(0).pid();
  orders.mutable_assignments(0)->set_tag("second");
  agent.Obey(orders);
  EXPECT_EQ(AwaitGeneration(1).ranks(0).tag(), "second");
  EXPECT_EQ(InspectProcess(pid).state, 0);
}

TEST(Journal, WhenFullKeepsEachProcesssLatestAndCountsTheRest) {
  Journal journal(/*max_logs=*/2, /*max_metrics=*/1);
  const auto say = [&](int64_t job, const std::string& text) {
    v1::JournalEntry entry;
    entry.set_job(job);
    entry.mutable_log()->set_text(text);
    journal.Add(entry);
  };
  say(1, "sent");
  v1::Report unanswered;
  journal.Fill(unanswered);
  say(2, "quiet");
  for (const char* text : {"a", "b", "c", "d", "last"}) say(1, text);
  v1::JournalEntry entry;
  for (const int step : {1, 2, 3}) {
    entry.mutable_metrics()->set_step(step);
    journal.Add(entry);
  }
  entry.mutable_failure()->set_message("failure");
  journal.Add(entry);

  v1::Report report;
  EXPECT_TRUE(journal.Fill(report));
  std::vector<std::string> texts;
  for (const v1::JournalEntry& each : report.journal())
    texts.push_back(each.has_metrics()
                        ? std::to_string(each.metrics().step())
                        : each.log().text() + each.warning() + each.failure().message());
  EXPECT_THAT(texts, ElementsAre("sent", "quiet", HasSubstr("3 lines dropped"), "d", "last",
                                 HasSubstr("2 steps up to step 2"), "3", "failure"));
  EXPECT_EQ(report.journal().rbegin()->sequence(), 8);
}

}  // namespace
}  // namespace muster
