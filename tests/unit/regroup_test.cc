// Where no rank has a copy of another's part, an interruption at any moment must still lose
// nothing. Two real replicas run on two threads, and one of them leaves each collective of a step
// in turn.

#include <c10/core/InferenceMode.h>

#include <atomic>
#include <barrier>
#include <condition_variable>
#include <thread>

#include "common/job/job_file.h"
#include "common/job/layout_keys.h"
#include "tests/unit/testing.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/loop/catch_up.h"

namespace muster {
namespace {

class SharedKeys final : public Rendezvous {
 public:
  void Set(const std::string& key, const std::string& value) override {
    const std::scoped_lock lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }
  std::string Get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return values_.contains(key); });
    return values_[key];
  }
  bool Has(const std::string& key) override {
    const std::scoped_lock lock(mutex_);
    return values_.contains(key);
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

class Regroup : public testing::TestWithParam<const char*> {
 protected:
  Regroup() {
    job_.settings =
        ParseJob(
            std::format("{{model: {{from: m, init: random}}, data: {{train: t, validation: 0}}, "
                        "train.steps: 1000, train.batch_size: 3, train.warmup_steps: 0, {}}}",
                        GetParam()),
            "job")
            .settings;
    job_.model = {
        {"config.json",
         scratch_.Write("config", R"({"model_type": "llama", "vocab_size": 7, "hidden_size": 4,
            "intermediate_size": 5, "num_hidden_layers": 1, "num_attention_heads": 2})")},
        {"tokenizer.json",
         scratch_.Write("tokenizer",
                        R"({"added_tokens": [{"id": 1, "content": "</s>", "special": true}],
            "model": {"type": "Unigram", "unk_id": 2, "vocab":
            [["<pad>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -1], ["a", -1], ["b", -1], ["c", -1]]}})")}};
    job_.data.train = {
        {"t.jsonl",
         scratch_.Write("t", "{\"text\": \"abc\"}\n{\"text\": \"cb a\"}\n{\"text\": \"b\"}\n")}};
  }

  // Runs `body` as each rank, and returns the fingerprints of what they then own.
  std::array<uint64_t, 2> OnBothRanks(const std::function<void(Replica&, int)>& body) {
    std::array<uint64_t, 2> fingerprints{};
    std::array<std::jthread, 2> threads;
    for (const int rank : {0, 1}) {
      threads[rank] = std::jthread([&, rank] {
        const c10::InferenceMode no_autograd;
        Replica replica(job_, at::kCPU);
        replica.TakeSeat(job_, {job_.settings.layout, rank, 2});
        body(replica, rank);
        const Parameters& parameters = replica.model->parameters;
        for (const ParameterInfo& info : parameters.infos()) {
          if (info.owned.size() > 0)
            fingerprints[rank] += Fingerprint(info.In(parameters.weights(), info.owned));
        }
        together_.arrive_and_wait();
      });
    }
    threads = {};
    return fingerprints;
  }

  Group& Join(Replica& replica, int rank, int64_t generation) {
    Group& group = replica.place->Connect({.rank = rank,
                                           .size = 2,
                                           .host = "127.0.0.1",
                                           .rendezvous = keys_,
                                           .name = std::to_string(generation),
                                           .interrupted = [this] { return interrupted_.load(); },
                                           .waiting =
                                               [this, rank](bool begins) {
                                                 if (rank == 1 && begins && ++waits_ == leave_at_)
                                                   throw Interrupted();
                                               }});
    EXPECT_TRUE(CatchUp(replica, group, [] {}));
    return group;
  }

  Scratch scratch_;
  LocalJob job_{.shards = BlobStore(scratch_ / "blobs")};
  std::shared_ptr<Rendezvous> keys_ = std::make_shared<SharedKeys>();
  std::barrier<> together_{2};
  std::atomic<bool> interrupted_ = false;
  int64_t waits_ = 0;  // These two are rank 1's.
  int64_t leave_at_ = -1;
};

TEST_P(Regroup, NoInterruptionChangesTheWeights) {
  int64_t in_a_step = 0;
  const auto clean = OnBothRanks([&](Replica& replica, int rank) {
    Group& group = Join(replica, rank, 0);
    if (rank == 1) waits_ = 0;
    TakeStep(replica, group, {}, [] {});
    if (rank == 1) in_a_step = waits_;
    together_.arrive_and_wait();
    while (replica.loop.step() < in_a_step) TakeStep(replica, group, {}, [] {});
  });

  const auto harmed = OnBothRanks([&](Replica& replica, int rank) {
    int64_t generation = 1;
    Group* group = &Join(replica, rank, generation);
    for (int64_t step = 1; step <= in_a_step; ++step) {
      // From the step's last collective, which the other rank is left to finish, to its first.
      if (rank == 1) leave_at_ = waits_ + in_a_step - (step - 1);
      try {
        TakeStep(replica, *group, {}, [] {});
      } catch (const Interrupted&) {
        if (step > 1) interrupted_ = true;
        replica.Abandon();
      }
      if (step == 1) {
        EXPECT_EQ(replica.loop.step(), 1 - rank);
      }
      together_.arrive_and_wait();
      interrupted_ = false;
      if (rank == 1) leave_at_ = -1;
      together_.arrive_and_wait();
      group = &Join(replica, rank, ++generation);
      if (replica.loop.step() < step) TakeStep(replica, *group, {}, [] {});
      ASSERT_EQ(replica.loop.step(), step);
      together_.arrive_and_wait();
    }
  });
  EXPECT_EQ(harmed, clean);
}

TEST_P(Regroup, OnlyTheWeightsThatARankOwnsCanFailItsJob) {
  const c10::InferenceMode no_autograd;
  Replica replica(job_, at::kCPU);
  replica.TakeSeat(job_, {job_.settings.layout, 0, 2});
  const at::Tensor& weights = replica.model->parameters.weights();
  weights.fill_(NAN);
  EXPECT_THAT(ErrorOf([&] { replica.RequireFiniteWeights(); }), HasSubstr("not finite"));
  for (const ParameterInfo& info : replica.model->parameters.infos()) {
    if (info.owned.size() > 0) info.In(weights, info.owned).zero_();
  }
  EXPECT_NO_THROW(replica.RequireFiniteWeights());
}

INSTANTIATE_TEST_SUITE_P(Layouts, Regroup,
                         testing::Values("parallel.shard: optimizer, train.optimizer: adafactor",
                                         "parallel.shard: all", "parallel.tensor: 2",
                                         "parallel.pipeline: 2"));

}  // namespace
}  // namespace muster
