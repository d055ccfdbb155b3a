// What a group makes of a backend that reports a success where it shouldn't, or fails by itself.
#include "worker/trainer/parallel/group.h"

#include "tests/unit/testing.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {
namespace {

// Every collective ends at once. In a gather, `other` stands for what the other rank sent.
struct ScriptedBackend final : Backend {
  struct Done final : Collective {
    bool Await(std::chrono::milliseconds /*limit*/) override { return true; }
  };

  struct Wire final : Communicator {
    Wire(ScriptedBackend& script, int rank) : script(script), rank(rank) {}
    bool AwaitReady(std::chrono::milliseconds /*limit*/) override { return true; }
    std::shared_ptr<Collective> Sum(const at::Tensor& /*tensor*/) override {
      TORCH_CHECK_WITH(OutOfMemoryError, false, "CUDA out of memory");
    }
    std::shared_ptr<Collective> Broadcast(const at::Tensor& /*tensor*/, int /*root*/) override {
      return std::make_shared<Done>();
    }
    std::shared_ptr<Collective> Gather(const at::Tensor& own, const at::Tensor& all) override {
      script.sent = own.clone();
      all.zero_().chunk(2)[rank].copy_(own);
      if (script.other.defined()) all.chunk(2)[1 - rank].copy_(script.other);
      return std::make_shared<Done>();
    }
    std::shared_ptr<Collective> Exchange(const at::Tensor&, std::vector<int64_t>, const at::Tensor&,
                                         std::vector<int64_t>) override {
      return std::make_shared<Done>();
    }

    ScriptedBackend& script;
    int rank;
  };

  std::unique_ptr<Communicator> Connect(const GroupOptions& options) override {
    return std::make_unique<Wire>(*this, options.rank);
  }
  void Abort() override {}

  at::Tensor sent;
  at::Tensor other;
};

class GroupOfTwo : public testing::Test {
 protected:
  // The row that the other rank sends in its first gather.
  static at::Tensor RowFrom(int64_t generation, const std::string& name) {
    const auto backend = std::make_shared<ScriptedBackend>();
    Group group({.rank = 1, .size = 2, .generation = generation, .name = name, .backend = backend});
    EXPECT_THROW(group.AllGather({7}), GroupBroken);
    return backend->sent;
  }

  void ExpectRefused(const at::Tensor& row) {
    backend_->other = row;
    EXPECT_THROW(group_.AllGather({5}), GroupBroken);
    EXPECT_THROW(group_.Broadcast(row, 0), GroupBroken);
  }

  std::shared_ptr<ScriptedBackend> backend_ = std::make_shared<ScriptedBackend>();
  Group group_{{.size = 2, .generation = 3, .name = "sums", .backend = backend_}};
};

TEST_F(GroupOfTwo, TakesARowOnceAndNotAgain) {
  backend_->other = RowFrom(3, "sums");
  EXPECT_EQ(group_.AllGather({5}), (std::vector<std::vector<double>>{{5}, {7}}));
  ExpectRefused(backend_->other);
}

TEST_F(GroupOfTwo, RefusesARowOfAnEarlierGeneration) { ExpectRefused(RowFrom(2, "sums")); }

TEST_F(GroupOfTwo, RefusesARowOfAnotherGroup) { ExpectRefused(RowFrom(3, "passes")); }

TEST_F(GroupOfTwo, RefusesARowThatIsPartlyStale) {
  const at::Tensor row = RowFrom(3, "sums");
  row[1].bitwise_xor_(1);
  ExpectRefused(row);
}

TEST_F(GroupOfTwo, TakesNoStateFromARankThatHasGivenUp) {
  const std::array buffers = {RowFrom(3, "sums")};
  EXPECT_THROW(SupplyState(group_, buffers, 1, /*behind=*/true, [] {}), GroupBroken);
}

TEST_F(GroupOfTwo, BlamesNoPeerForItsOwnLackOfMemory) {
  EXPECT_THROW(group_.Sum(RowFrom(3, "sums")), c10::OutOfMemoryError);
}

}  // namespace
}  // namespace muster
