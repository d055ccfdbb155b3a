// Where no rank has a copy of another's part, an interruption at any moment must still lose
// nothing. Two real ranks run on two threads, and one of them leaves each collective of a step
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
#include "worker/trainer/loop/step.h"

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
  std::array<uint64_t, 2> OnBothRanks(const std::function<void(Rank&, int)>& body) {
    std::array<uint64_t, 2> fingerprints{};
    std::array<std::jthread, 2> threads;
    for (const int number : {0, 1}) {
      threads[number] = std::jthread([&, number] {
        const c10::InferenceMode no_autograd;
        Rank rank(job_, at::kCPU);
        rank.TakePlace({job_.settings.layout, number, 2});
        body(rank, number);
        const Parameters& parameters = rank.model().parameters;
        for (const ParameterInfo& info : parameters.infos()) {
          if (info.owned.size() > 0)
            fingerprints[number] += Fingerprint(info.In(parameters.weights(), info.owned));
        }
        together_.arrive_and_wait();
      });
    }
    threads = {};
    return fingerprints;
  }

  void Join(Rank& rank, int number, int64_t generation) {
    rank.place().Connect({.rank = number,
                          .size = 2,
                          .host = "127.0.0.1",
                          .rendezvous = keys_,
                          .name = std::to_string(generation),
                          .interrupted = [this] { return interrupted_.load(); },
                          .waiting =
                              [this, number](bool begins) {
                                if (number == 1 && begins && ++waits_ == leave_at_)
                                  throw Interrupted();
                              }});
    EXPECT_TRUE(CatchUp(rank, [] {}));
  }

  Scratch scratch_;
  LocalJob job_{.cache = BlobStore(scratch_ / "blobs")};
  std::shared_ptr<Rendezvous> keys_ = std::make_shared<SharedKeys>();
  std::barrier<> together_{2};
  std::atomic<bool> interrupted_ = false;
  int64_t waits_ = 0;  // These two are rank 1's.
  int64_t leave_at_ = -1;
};

void Step(Rank& rank) {
  StepSpeeds speeds(2);
  TakeStep(rank, speeds, {}, {}, [] {});
}

TEST_P(Regroup, NoInterruptionChangesTheWeights) {
  int64_t in_a_step = 0;
  const auto clean = OnBothRanks([&](Rank& rank, int number) {
    Join(rank, number, 0);
    if (number == 1) waits_ = 0;
    Step(rank);
    if (number == 1) in_a_step = waits_;
    together_.arrive_and_wait();
    while (rank.state().loop().step() < in_a_step) Step(rank);
  });

  const auto harmed = OnBothRanks([&](Rank& rank, int number) {
    int64_t generation = 1;
    Join(rank, number, generation);
    for (int64_t step = 1; step <= in_a_step; ++step) {
      // From the step's last collective, which the other rank is left to finish, to its first.
      if (number == 1) leave_at_ = waits_ + in_a_step - (step - 1);
      try {
        Step(rank);
      } catch (const Interrupted&) {
        if (step > 1) interrupted_ = true;
        rank.Abandon();
      }
      if (step == 1) {
        EXPECT_EQ(rank.state().loop().step(), 1 - number);
      }
      together_.arrive_and_wait();
      interrupted_ = false;
      if (number == 1) leave_at_ = -1;
      together_.arrive_and_wait();
      Join(rank, number, ++generation);
      if (rank.state().loop().step() < step) Step(rank);
      ASSERT_EQ(rank.state().loop().step(), step);
      together_.arrive_and_wait();
    }
  });
  EXPECT_EQ(harmed, clean);
}

TEST_P(Regroup, OnlyTheWeightsThatARankOwnsCanFailItsJob) {
  const c10::InferenceMode no_autograd;
  Rank rank(job_, at::kCPU);
  rank.TakePlace({job_.settings.layout, 0, 2});
  const at::Tensor& weights = rank.model().parameters.weights();
  weights.fill_(NAN);
  EXPECT_THAT(ErrorOf([&] { rank.state().RequireFiniteWeights(); }), HasSubstr("not finite"));
  for (const ParameterInfo& info : rank.model().parameters.infos()) {
    if (info.owned.size() > 0) info.In(weights, info.owned).zero_();
  }
  EXPECT_NO_THROW(rank.state().RequireFiniteWeights());
}

INSTANTIATE_TEST_SUITE_P(Layouts, Regroup,
                         testing::Values("parallel.shard: optimizer, train.optimizer: adafactor",
                                         "parallel.shard: all", "parallel.tensor: 2",
                                         "parallel.pipeline: 2"));

}  // namespace
}  // namespace muster
