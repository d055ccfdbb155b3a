#include "worker/trainer/layers/model.h"

#include <ATen/ops/zeros_like.h>

#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

// A placeholder has none.
at::Tensor LabelledRows(const Flow& flow, const Batch& batch) {
  return flow.hidden_td.narrow(0, 0, batch.labels_t.numel());
}

Flow ForwardWithoutGradients(const Model& model, const Batch& batch) {
  Flow flow;
  model.Walk(Direction::kForward, model.AllSublayers(), flow, [&](int64_t sublayer) {
    Tape discarded;
    model.sublayers[sublayer]->Forward(batch, flow, discarded);
  });
  return flow;
}

void AppendRows(at::Tensor& cache, int64_t held, const at::Tensor& rows_re) {
  const int64_t needed = held + rows_re.size(0);
  if (!cache.defined() || cache.size(0) < needed) {
    const at::Tensor old = std::exchange(cache, rows_re.new_empty({2 * needed, rows_re.size(1)}));
    if (held > 0) cache.narrow(0, 0, held).copy_(old.narrow(0, 0, held));
  }
  cache.slice(0, held, needed).copy_(rows_re);
}

}  // namespace

void SublayerCache::Append(const DecodingStep& step, const at::Tensor& key_re,
                           const at::Tensor& value_re) {
  AppendRows(keys, step.rows_before, key_re);
  AppendRows(values, step.rows_before, value_re);
}

void Model::Walk(Direction direction, Extent range, Flow& flow,
                 const std::function<void(int64_t)>& run) const {
  const Extent here = range.Within(route->Sublayers());
  const int64_t step = direction == Direction::kForward ? 1 : -1;
  route->Receive(direction, flow);
  for (int64_t sublayer = step > 0 ? here.begin : here.end - 1; here.Has(sublayer);
       sublayer += step) {
    route->Open(direction, sublayer, here.Has(sublayer + step) ? sublayer + step : -1);
    run(sublayer);
  }
  route->Send(direction, flow);
}

Batch Model::Pack(std::span<const TokenizedExample> examples, double dropout_rate) const {
  if (!examples.empty())
    return Batch::Pack(examples, decoder_start, dropout_rate, parameters.weights().device());
  const std::array token = {decoder_start.value_or(0)};
  Batch placeholder = Pack(std::array{TokenizedExample{token, token}});
  placeholder.labels_t = placeholder.labels_t.narrow(0, 0, 0);
  placeholder.tokens = 0;
  return placeholder;
}

at::Tensor Model::Losses(const Batch& batch) const {
  const Flow flow = ForwardWithoutGradients(*this, batch);
  return HasHead() ? vocabulary.head->Losses(LabelledRows(flow, batch), batch.labels_t)
                   : batch.labels_t.new_zeros(batch.labels_t.sizes(), at::kFloat);
}

at::Tensor Model::Logits(const Batch& batch) const {
  return vocabulary.head->Logits(ForwardWithoutGradients(*this, batch).hidden_td);
}

Model::Pass Model::Forward(const Batch& batch, const Training& training) const {
  Pass pass{.inputs = std::vector<Flow>(sublayers.size()),
            .tapes = std::vector<Tape>(sublayers.size())};
  Walk(Direction::kForward, AllSublayers(), pass.flow, [&](int64_t sublayer) {
    const TraceSpan span("forward");
    if (training.recompute) pass.inputs[sublayer] = pass.flow;
    sublayers[sublayer]->Forward(batch, pass.flow, pass.tapes[sublayer]);
    if (training.recompute) pass.tapes[sublayer] = {};
  });
  if (!HasHead()) pass.flow = {};
  return pass;
}

at::Tensor Model::Backward(const Batch& batch, Pass pass, const Training& training) const {
  Head::Output out{.loss = batch.labels_t.new_zeros({}, at::kDouble)};
  if (HasHead()) {
    out = vocabulary.head->LossAndGradients(LabelledRows(pass.flow, batch), batch.labels_t,
                                            training.scale,
                                            [&] { training.on_gradients(std::ssize(sublayers)); });
    if (batch.labels_t.numel() == 0) out.hidden_gradient_td = at::zeros_like(pass.flow.hidden_td);
  }
  Flow gradient{.hidden_td = std::move(out.hidden_gradient_td)};
  Walk(Direction::kBackward, AllSublayers(), gradient, [&](int64_t sublayer) {
    const TraceSpan span("backward");
    if (training.recompute) {
      Flow input = std::move(pass.inputs[sublayer]);
      sublayers[sublayer]->Forward(batch, input, pass.tapes[sublayer]);
    }
    sublayers[sublayer]->Backward(batch, gradient, pass.tapes[sublayer]);
    training.on_gradients(sublayer);
  });
  return out.loss;
}

}  // namespace muster
