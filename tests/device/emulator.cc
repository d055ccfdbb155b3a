#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <vector>

#include "tests/device/checks.h"
#include "worker/trainer/kernels/cuda/kernels.h"

namespace muster {
namespace {

// Runs each thread for as long as it can go, which shows a missing barrier at once.
class Block {
 public:
  struct Thread {
    int64_t block;
    int index;
    float* shared;

    void Sync() const { Instance().Meet(Instance().whole_, gpu::kBlockThreads); }
    float Exchange(float x, int distance) const {
      Block& own = Instance();
      own.offers_[index] = x;
      own.Meet(own.warps_[index / gpu::kWarp], gpu::kWarp);
      x = own.offers_[index ^ distance];
      own.Meet(own.warps_[index / gpu::kWarp], gpu::kWarp);
      return x;
    }
  };

  template <typename Kernel>
  static void Launch(int64_t blocks, const Kernel& kernel) {
    Instance().shared_.resize(gpu::kSharedFloats<Kernel>);
    for (int64_t number = 0; number < blocks; ++number) Instance().Run(number, kernel);
  }

 private:
  struct Barrier {
    int arrived = 0;
    int64_t passed = 0;
  };
  struct Fibre {
    ucontext_t context{};
    std::vector<char> stack = std::vector<char>(1 << 16);
    const Barrier* awaited = nullptr;
    int64_t ticket = 0;
    bool done = false;
  };

  static Block& Instance() {
    static Block block;
    return block;
  }

  static void Enter() {
    Block& own = Instance();
    (*own.kernel_)({own.number_, own.current_, own.shared_.data()});
    own.fibres_[own.current_].done = true;
  }

  void Meet(Barrier& barrier, int threads) {
    Fibre& fibre = fibres_[current_];
    fibre.awaited = &barrier;
    fibre.ticket = barrier.passed;
    if (++barrier.arrived == threads) barrier = {0, barrier.passed + 1};
    swapcontext(&fibre.context, &scheduler_);
  }

  void Run(int64_t number, const std::function<void(const Thread&)>& kernel) {
    number_ = number;
    kernel_ = &kernel;
    std::ranges::fill(shared_, NAN);
    for (Fibre& fibre : fibres_) {
      if (fibre.context.uc_link == nullptr) getcontext(&fibre.context);
      fibre.context.uc_stack = {.ss_sp = fibre.stack.data(), .ss_size = fibre.stack.size()};
      fibre.context.uc_link = &scheduler_;
      makecontext(&fibre.context, Enter, 0);
      fibre.awaited = nullptr;
      fibre.done = false;
    }
    for (int left = gpu::kBlockThreads; left > 0;) {
      bool moved = false;
      for (current_ = 0; current_ < gpu::kBlockThreads; ++current_) {
        Fibre& fibre = fibres_[current_];
        if (fibre.done || (fibre.awaited != nullptr && fibre.awaited->passed == fibre.ticket))
          continue;
        swapcontext(&scheduler_, &fibre.context);
        moved = true;
        left -= fibre.done ? 1 : 0;
      }
      if (!moved) throw std::logic_error("some threads wait at a barrier that others never reach");
    }
  }

  const std::function<void(const Thread&)>* kernel_ = nullptr;
  int64_t number_ = 0;
  int current_ = 0;
  ucontext_t scheduler_{};
  std::array<Fibre, gpu::kBlockThreads> fibres_;
  std::array<float, gpu::kBlockThreads> offers_{};
  std::vector<float> shared_;
  std::array<Barrier, gpu::kBlockWarps> warps_;
  Barrier whole_;
};

}  // namespace

const KernelBackend& EmulatedCudaKernels() {
  static const gpu::Kernels<Block> kKernels;
  return kKernels;
}

}  // namespace muster
