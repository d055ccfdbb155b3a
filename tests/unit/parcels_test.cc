#include "common/plan/parcels.h"

#include <gmock/gmock.h>

#include <cmath>
#include <numeric>
#include <random>

#include "worker/trainer/parallel/sum_scales.h"

namespace muster {
namespace {

using testing::ElementsAre;

TEST(Parcels, HaveEveryExampleOnceAndBundlesFitAMicroBatch) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto upto = [&](unsigned most) { return static_cast<int64_t>(1 + random() % most); };
    std::vector<int64_t> tokens(upto(60));
    std::ranges::generate(tokens, [&] { return upto(300); });
    std::ranges::sort(tokens, std::greater());
    const int64_t count = upto(12);
    const int64_t limit = upto(5000);
    std::vector<int> seen(tokens.size());
    std::vector<int64_t> sizes;
    for (const std::vector<size_t>& parcel : CutIntoParcels(tokens, count, limit)) {
      ASSERT_FALSE(parcel.empty());
      int64_t& size = sizes.emplace_back();
      for (const size_t place : parcel) {
        ++seen[place];
        size += tokens[place];
      }
      EXPECT_LE(size, limit / 4 + tokens[0]);
    }
    EXPECT_THAT(seen, testing::Each(1));
    EXPECT_GE(std::ssize(sizes), std::min(count, std::ssize(tokens)));
    const std::vector<int64_t> cuts = CutIntoBundles(sizes, limit);
    ASSERT_EQ(std::pair(cuts.front(), cuts.back()), std::pair(int64_t{0}, std::ssize(sizes)));
    for (size_t i = 1; i < cuts.size(); ++i) {
      const int64_t size = std::reduce(sizes.begin() + cuts[i - 1], sizes.begin() + cuts[i]);
      EXPECT_TRUE(cuts[i] - cuts[i - 1] == 1 || (size > 0 && size <= limit));
    }
  }
}

TEST(RankSpeeds, ARankThatSlowsDownIsRelievedWithinTwoStepsAndLaterGetsItsShareBack) {
  const std::vector<double> parcels(8, 1);
  RankSpeeds speeds(2);
  const auto step = [&](double slowdown) {
    const std::vector<int64_t> cuts = speeds.Share(parcels);
    const std::vector work = {static_cast<double>(cuts[1]), static_cast<double>(8 - cuts[1])};
    speeds.Note(work, std::vector{work[0], work[1] * slowdown});
    return speeds.Share(parcels);
  };
  EXPECT_THAT(step(1.05), ElementsAre(0, 4, 8));
  step(3);
  EXPECT_THAT(step(3), ElementsAre(0, 6, 8));
  step(1);
  EXPECT_THAT(step(1), ElementsAre(0, 4, 8));
}

TEST(RankSpeeds, NoOtherCutIsDoneSooner) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> any(0.1, 5);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<double> work(1 + random() % 9);
    std::ranges::generate(work, [&] { return any(random); });
    const std::vector paces = {any(random), any(random), any(random)};
    RankSpeeds speeds(3);
    speeds.Note(std::vector{1.0, 1.0, 1.0}, paces);
    const auto seconds = [&](int64_t a, int64_t b) {
      return std::max({std::reduce(work.begin(), work.begin() + a) * paces[0],
                       std::reduce(work.begin() + a, work.begin() + b) * paces[1],
                       std::reduce(work.begin() + b, work.end()) * paces[2]});
    };
    const std::vector<int64_t> cuts = speeds.Share(work);
    ASSERT_EQ(cuts.back(), std::ssize(work));
    for (int64_t a = 0; a <= cuts.back(); ++a) {
      for (int64_t b = a; b <= cuts.back(); ++b)
        EXPECT_LE(seconds(cuts[1], cuts[2]), seconds(a, b) * (1 + 1e-6));
    }
  }
}

TEST(SumScales, AStepThatIsAcceptedCannotHaveWrappedOrBeenCoarse) {
  std::mt19937 random(3);
  std::normal_distribution<double> drift(0, 2);
  std::string exponents;
  double peak = 1e-3;
  int repeats = 0;
  for (int64_t step = 1; step < 2000; ++step) {
    peak = std::clamp(peak * std::exp(drift(random)), 1e-20, 1e30);
    const auto terms = static_cast<int64_t>(1 + random() % 300);
    SumScales scales(exponents, step);
    double scale = 0;
    for (int tries = 0; tries == 0 || scales.misfit(); ++tries) {
      ASSERT_LT(tries, 2);
      repeats += tries;
      scale = scales.ScaleOf(0, terms);
      scales.Check(std::vector{peak, 0.0});
    }
    const double most = std::round(peak * scale) * static_cast<double>(terms);
    EXPECT_LT(most, 0x1p31);
    EXPECT_GE(most, 0x1p19);
    exponents = scales.exponents();
  }
  EXPECT_GT(repeats, 0);
}

}  // namespace
}  // namespace muster
