#include "worker/trainer/parallel/pipeline.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>

#include <deque>
#include <utility>

namespace muster {
namespace {

constexpr std::array kFlowParts = {&Flow::hidden_td, &Flow::memory_td, &Flow::bias_ho,
                                   &Flow::rotation};
// A message's header has, for each part, its number of axes and then their sizes.
constexpr int64_t kHeaderWidth = 5;
constexpr int64_t kHeaderSize = kHeaderWidth * kFlowParts.size();

// Either flow may be empty. Parts that don't come are left as they are.
void SwapFlows(Group& link, const Flow& outgoing, Flow& incoming) {
  std::vector<double> header(kHeaderSize);
  std::vector<at::Tensor> parts;
  for (size_t part = 0; part < kFlowParts.size(); ++part) {
    const at::Tensor& tensor = outgoing.*kFlowParts[part];
    if (!tensor.defined()) continue;
    TORCH_INTERNAL_ASSERT(tensor.dim() < kHeaderWidth);
    header[part * kHeaderWidth] = static_cast<double>(tensor.dim());
    std::ranges::copy(tensor.sizes(), &header[part * kHeaderWidth + 1]);
    parts.push_back(tensor.flatten());
  }
  const at::Tensor message = parts.empty() ? at::empty({0}, link.device()) : at::cat(parts);

  const int other = 1 - link.rank();
  header = link.AllGather(header)[other];
  std::vector<std::vector<int64_t>> shapes;
  std::vector<int64_t> sizes;
  for (auto row = header.begin(); row != header.end(); row += kHeaderWidth) {
    shapes.emplace_back(row + 1, row + 1 + static_cast<int64_t>(*row));
    sizes.push_back(*row == 0 ? 0 : c10::multiply_integers(shapes.back()));
  }
  Group::Counts sent(2);
  Group::Counts received(2);
  sent[other] = message.numel();
  received[other] = c10::sum_integers(sizes);
  if (sent[other] + received[other] == 0) return;
  parts = link.Exchange(message, sent, received).split_with_sizes(sizes);
  for (size_t part = 0; part < kFlowParts.size(); ++part) {
    if (sizes[part] > 0) incoming.*kFlowParts[part] = parts[part].view(shapes[part]);
  }
}

}  // namespace

void PipelineLinks::Receive(Direction direction, Flow& flow) {
  Group* link = direction == Direction::kForward ? mesh_.before() : mesh_.after();
  if (link != nullptr) SwapFlows(*link, std::exchange(held_, {}), flow);
}

void PipelineLinks::Send(Direction direction, const Flow& flow) {
  Group* link = direction == Direction::kForward ? mesh_.after() : mesh_.before();
  const bool crossing = std::exchange(crossing_, false);
  if (link == nullptr) return;
  if (crossing) {
    held_ = flow;
  } else {
    Flow nothing;
    SwapFlows(*link, flow, nothing);
  }
}

void PipelineLinks::Reset() {
  crossing_ = false;
  held_ = {};
}

at::Tensor RunBatches(const Model& model, const MeshCoordinate& coordinate,
                      std::span<const Batch> batches, Model::Training training,
                      const std::function<void(int64_t, bool)>& on_gradients) {
  const int64_t count = std::ssize(batches);
  const int64_t ahead = coordinate.layout.pipeline - 1 - coordinate.stage();
  at::Tensor loss = model.parameters.weights().new_zeros({}, at::kDouble);
  const auto rounded = model.parameters.KeepRounded();
  std::deque<Model::Pass> open;
  for (int64_t turn = 0; turn < count + ahead; ++turn) {
    if (turn < count) {
      if (turn >= ahead) model.route->CrossNextSend();
      open.push_back(model.Forward(batches[turn], training));
    }
    if (turn < ahead) continue;
    if (turn + 1 < count) model.route->CrossNextSend();
    training.on_gradients = [&](int64_t sublayer) {
      on_gradients(sublayer, turn - ahead == count - 1);
    };
    loss.add_(model.Backward(batches[turn - ahead], std::move(open.front()), training));
    open.pop_front();
  }
  return loss;
}

}  // namespace muster
