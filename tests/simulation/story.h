#pragma once

#include <gtest/gtest.h>

#include "tests/simulation/world.h"

namespace muster::simulation {

class Story : public testing::Test, public World {
 protected:
  // Nodes n1, n2 and so on, and a long job that has just passed step 25.
  int64_t Begin(int node_count, std::vector<std::string> overrides) {
    for (int i = 1; i <= node_count; ++i) StartWorker("n" + std::to_string(i));
    Pass(std::chrono::seconds(1));
    overrides.insert(overrides.begin(), "train.steps=1000");
    const int64_t job = Submit(overrides);
    EXPECT_TRUE(RunUntil([&] { return Job(job).step() == 25; }));
    return job;
  }

  std::vector<std::string> NodesOf(int64_t job) const {
    std::vector<std::string> names;
    for (const v1::Member& member : Job(job).members()) names.push_back(member.node());
    return names;
  }

  void ExpectSuccess(int64_t job, int restarts) {
    ASSERT_TRUE(RunUntil(job, v1::SUCCEEDED)) << Job(job).reason();
    EXPECT_EQ(Job(job).restarts(), restarts);
  }
};

}  // namespace muster::simulation
