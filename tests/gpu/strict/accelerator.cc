#include "worker/trainer/parallel/accelerator.h"

#include "tests/gpu/strict/strict_device.h"
#include "worker/trainer/kernels/dispatch.h"

namespace muster::strict {
namespace {

// Gloo's, which like NCCL takes only the device's tensors, and only contiguous ones.
class StrictCommunicator final : public Communicator {
 public:
  explicit StrictCommunicator(std::unique_ptr<Communicator> gloo) : gloo_(std::move(gloo)) {}

  bool AwaitReady(std::chrono::milliseconds limit) override { return gloo_->AwaitReady(limit); }
  std::shared_ptr<Collective> Sum(const at::Tensor& tensor) override {
    return gloo_->Sum(Whole(tensor));
  }
  std::shared_ptr<Collective> Broadcast(const at::Tensor& tensor, int root) override {
    return gloo_->Broadcast(Whole(tensor), root);
  }
  std::shared_ptr<Collective> Gather(const at::Tensor& own, const at::Tensor& all) override {
    return gloo_->Gather(Whole(own), Whole(all));
  }
  std::shared_ptr<Collective> Exchange(const at::Tensor& outgoing, std::vector<int64_t> sent,
                                       const at::Tensor& incoming,
                                       std::vector<int64_t> received) override {
    return gloo_->Exchange(Whole(outgoing), sent, Whole(incoming), received);
  }

 private:
  static at::Tensor Whole(const at::Tensor& tensor) {
    TORCH_INTERNAL_ASSERT(tensor.is_contiguous());
    return OnHost(tensor);
  }

  std::unique_ptr<Communicator> gloo_;
};

class StrictBackend final : public Backend {
 public:
  std::unique_ptr<Communicator> Connect(const GroupOptions& options) override {
    return std::make_unique<StrictCommunicator>(gloo_->Connect(options));
  }
  void Abort() override { gloo_->Abort(); }

 private:
  std::shared_ptr<Backend> gloo_ = MakeGlooBackend();
};

class StrictAccelerator final : public Accelerator {
 public:
  StrictAccelerator() {
    ChooseAccelerator(*this);
    ChooseDeviceKernels(Kernels());
  }

  at::DeviceType Type() const override { return kType; }
  int Count() const override { return 1; }
  Card Describe(at::Device /*device*/) const override {
    return {"Strict device", TotalBytes(), /*has_bf16=*/true, /*has_tensor_cores=*/true};
  }
  void Open(at::Device /*device*/) const override {}
  int64_t PeakBytes(at::Device /*device*/) const override { return strict::PeakBytes(); }
  void Settle(at::Device /*device*/) const override {}
  std::shared_ptr<Backend> MakeBackend(const GroupOptions& /*options*/) const override {
    return std::make_shared<StrictBackend>();
  }
};
const StrictAccelerator kAccelerator;

}  // namespace
}  // namespace muster::strict
