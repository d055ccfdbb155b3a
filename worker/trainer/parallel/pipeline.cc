#include "worker/trainer/parallel/pipeline.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

constexpr std::array kFlowParts = {&Flow::hidden_td, &Flow::memory_td, &Flow::bias_ho,
                                   &Flow::rotation};
// A message's header has, for each part, its number of axes and then their sizes.
constexpr int64_t kHeaderWidth = 5;
constexpr int64_t kHeaderSize = kHeaderWidth * kFlowParts.size();

}  // namespace

void PipelineLinks::Receive(Direction direction, Flow& flow) const {
  const bool forward = direction == Direction::kForward;
  Group* link = forward ? mesh_.before().forward : mesh_.after().backward;
  if (link == nullptr) return;
  const auto take = [&](int64_t size, at::ScalarType type) {
    const at::Tensor room = at::empty({size}, at::device(link->device()).dtype(type));
    return size == 0 ? room : link->Finish(link->StartBroadcast(room, 1 - link->rank()));
  };
  const at::Tensor header = take(kHeaderSize, at::kLong).cpu();
  std::vector<at::IntArrayRef> shapes;
  std::vector<int64_t> sizes;
  for (size_t part = 0; part < kFlowParts.size(); ++part) {
    const int64_t* row = header.const_data_ptr<int64_t>() + part * kHeaderWidth;
    shapes.emplace_back(row + 1, row[0]);
    sizes.push_back(row[0] == 0 ? 0 : c10::multiply_integers(shapes.back()));
  }
  const std::vector<at::Tensor> parts =
      take(c10::sum_integers(sizes), at::kFloat).split_with_sizes(sizes);
  for (size_t part = 0; part < kFlowParts.size(); ++part) {
    if (sizes[part] > 0) flow.*kFlowParts[part] = parts[part].view(shapes[part]);
  }
}

void PipelineLinks::Send(Direction direction, const Flow& flow) {
  const bool forward = direction == Direction::kForward;
  Group* link = forward ? mesh_.after().forward : mesh_.before().backward;
  if (link == nullptr) return;
  std::vector<int64_t> header(kHeaderSize);
  std::vector<at::Tensor> parts;
  for (size_t part = 0; part < kFlowParts.size(); ++part) {
    const at::Tensor& tensor = flow.*kFlowParts[part];
    if (!tensor.defined()) continue;
    TORCH_INTERNAL_ASSERT(tensor.dim() < kHeaderWidth);
    header[part * kHeaderWidth] = tensor.dim();
    std::ranges::copy(tensor.sizes(), &header[part * kHeaderWidth + 1]);
    parts.push_back(tensor.flatten());
  }
  std::deque<Group::Transfer>& sent = unconfirmed_[forward ? 0 : 1];
  sent.push_back(link->StartBroadcast(Upload(header, link->device()), link->rank()));
  if (!parts.empty()) sent.push_back(link->StartBroadcast(at::cat(parts), link->rank()));
  for (; std::ssize(sent) > int64_t{2} * mesh_.seat().layout.segments; sent.pop_front())
    link->Finish(sent.front());
}

at::Tensor RunBatches(const Model& model, const Seat& seat, std::span<const Batch> batches,
                      Model::Training training,
                      const std::function<void(int64_t, bool)>& on_gradients) {
  const int64_t count = std::ssize(batches);
  const int64_t ahead = seat.layout.segments - 1 - seat.segment();
  at::Tensor loss = model.parameters.weights().new_zeros({}, at::kDouble);
  std::deque<Model::Pass> open;
  for (int64_t turn = 0; turn < count + ahead; ++turn) {
    if (turn < count) open.push_back(model.Forward(batches[turn], training));
    if (turn < ahead) continue;
    training.on_gradients = [&](int64_t stage) { on_gradients(stage, turn - ahead == count - 1); };
    loss.add_(model.Backward(batches[turn - ahead], std::move(open.front()), training));
    open.pop_front();
  }
  return loss;
}

}  // namespace muster
