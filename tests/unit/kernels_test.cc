// What holds of the kernels beyond agreeing with their slow twins, which tests/device checks.

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <random>

#include "common/base/hash.h"
#include "worker/trainer/kernels/dropout.h"
#include "worker/trainer/kernels/memory.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/optim/loss_scale.h"
#include "worker/trainer/optim/optimizer.h"

namespace muster {
namespace {

constexpr int64_t kOddSize = 200'003;

at::Tensor Mask(uint64_t key, double rate) {
  const Packing rows({0, 1}, at::kCPU);
  return Dropout{rate, at::tensor(static_cast<int64_t>(key)), &rows}.InPlace(
      at::ones({1, kOddSize}));
}

TEST(Dropout, DropsItsRateIndependentlyAcrossKeysAndNeighbours) {
  const auto share = [](const at::Tensor& flags) {
    return flags.to(at::kDouble).mean().item<double>();
  };
  const at::Tensor dropped = Mask(HashWords({1}), 0.1).eq(0);
  EXPECT_NEAR(Mask(HashWords({1}), 0.1).mean().item<double>(), 1, 0.004);
  EXPECT_NEAR(share(dropped), 0.1, 0.003);
  EXPECT_NEAR(share(dropped.logical_and(Mask(HashWords({2}), 0.1).eq(0))), 0.01, 0.001);
  for (const int64_t distance : {1, 2, 512})
    EXPECT_NEAR(share(dropped.logical_and(dropped.roll(distance))), 0.01, 0.001);
}

TEST(Adafactor, IgnoresTheNumberOfThreads) {
  const auto run = [](int threads) {
    at::set_num_threads(threads);
    at::manual_seed(0);
    Parameters parameters;
    parameters.Declare({"matrix", {2001, 50}});
    parameters.Allocate(at::kCPU);
    parameters.gradients().normal_();
    const auto optimizer = MakeAdafactor(parameters);
    const Update update{.learning_rate = [](ParameterGroup) { return 0.01; }};
    optimizer->Prepare(update, std::nullopt);
    optimizer->Step(update);
    return parameters.weights();
  };
  EXPECT_TRUE(run(1).equal(run(3)));
}

TEST(HostPool, NeverHandsOutMemoryThatIsInUse) {
  PoolHostMemory();
  std::mt19937 random(1);
  std::vector<at::Tensor> held(40);
  for (int round = 0; round < 2000; ++round) {
    const auto place = static_cast<int64_t>(random() % held.size());
    ASSERT_TRUE(!held[place].defined() || held[place].eq(place).all().item<bool>());
    held[place] = at::full({static_cast<int64_t>(random() % (1U << random() % 18))}, place);
  }
}

TEST(LossScale, HalvesOnOverflowAndRecoversAfterAQuietStretch) {
  LossScale scale(/*in_use=*/true, /*step=*/10, {});
  EXPECT_TRUE(scale.Halve());
  EXPECT_EQ(LossScale(true, 2009, scale.state()).value(), 32768);
  EXPECT_EQ(LossScale(true, 2010, scale.state()).value(), 65536);
  EXPECT_EQ(LossScale(true, 9000, {}).value(), 65536);
  while (scale.Halve()) ASSERT_GT(scale.value(), 1e-3);
  EXPECT_FALSE(LossScale(false, 1, {}).Halve());
}

TEST(Reductions, AreExactEnoughAndIgnoreTheNumberOfThreads) {
  const at::Tensor x = at::randn({kOddSize}).mul(1e30);
  at::set_num_threads(1);
  const std::pair alone(SumOfSquares({x}), Fingerprint(x));
  EXPECT_NEAR(alone.first / x.to(at::kDouble).square().sum().item<double>(), 1, 1e-12);
  at::set_num_threads(3);
  EXPECT_EQ(std::pair(SumOfSquares({x}), Fingerprint(x)), alone);
  EXPECT_NE(Fingerprint(x.roll(1)), alone.second);
  x.view(at::kInt)[kOddSize - 1].bitwise_xor_(1);
  EXPECT_NE(Fingerprint(x), alone.second);
}

}  // namespace
}  // namespace muster
