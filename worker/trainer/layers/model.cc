#include "worker/trainer/layers/model.h"

#include <ATen/ops/zeros_like.h>

#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/layers/attention.h"
#include "worker/trainer/layers/feed_forward.h"
#include "worker/trainer/layers/residual.h"
#include "worker/trainer/layers/stack_ends.h"

namespace muster {
namespace {

// An idle rank's placeholder batch has no labels.
at::Tensor LabelledRows(const Flow& flow, const Batch& batch) {
  return flow.hidden_td.narrow(0, 0, batch.labels_t.numel());
}

Flow ForwardWithoutGradients(const Model& model, const Batch& batch) {
  Flow flow;
  model.Walk(Direction::kForward, model.AllSublayers(), flow,
             [&](int64_t sublayer) { model.sublayers[sublayer]->Forward(batch, flow); });
  return flow;
}

std::unique_ptr<Sublayer> MakeSublayer(const Blueprint& from, const Embedding& embedding) {
  const SublayerSpec& spec = from.sublayer;
  if (spec.attention != nullptr)
    return std::make_unique<Residual<Attention>>(from, spec.attention->norms);
  if (spec.feed_forward != nullptr)
    return std::make_unique<Residual<FeedForward>>(from, spec.feed_forward->norms);
  return spec.kind == SublayerSpec::Kind::kInput ? MakeStackInput(from, embedding)
                                                 : MakeStackOutput(from);
}

VocabularyInfo VocabularyInfoOf(const VocabularySpec& spec, int64_t width) {
  const auto matrix = [&](const WeightSpec& weight, ParameterGroup group) {
    return ParameterInfo{.name = weight.name,
                         .shape = {spec.size, width},
                         .initial_deviation = weight.initial_deviation,
                         .group = group};
  };
  VocabularyInfo info{.embedding = matrix(spec.embedding, ParameterGroup::kEmbedding),
                      .logit_cap = spec.logit_cap};
  info.embedding.sparse = !spec.tied;
  if (!spec.tied) info.head = matrix(spec.head, ParameterGroup::kHead);
  if (!spec.logit_bias.empty()) {
    info.logit_bias = ParameterInfo{.name = spec.logit_bias,
                                    .shape = {1, spec.size},
                                    .group = ParameterGroup::kHead,
                                    .frozen = true,
                                    .units = {0, spec.size}};
  }
  return info;
}

}  // namespace

Model::Model(const TransformerSpec& spec, const Operations& operations)
    : parameters(operations.Fixed()),
      vocabulary(
          operations.MakeVocabulary(parameters, VocabularyInfoOf(spec.vocabulary, spec.width))),
      tied(spec.vocabulary.tied) {
  for (const LayerSpec& layer : spec.decoder.layers) windows.insert(layer.attention.window);
  if (spec.encoder) decoder_start = spec.vocabulary.decoder_start;
  for (const SublayerSpec& each : SublayersOf(spec)) {
    const bool is_last = each.kind == SublayerSpec::Kind::kOutput;
    parameters.BeginSublayer(std::ssize(sublayers), each.in_encoder ? Rows::kSources
                                                    : is_last       ? Rows::kLabels
                                                                    : Rows::kTargets);
    sublayers.push_back(
        MakeSublayer({spec, each, {sublayers.size(), each.in_encoder}, operations, parameters},
                     *vocabulary.embedding));
    if (each.in_encoder) ++encoder_sublayers;
  }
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

Batch Model::Pack(std::span<const TokenizedExample> examples, const StepDropout& dropout) const {
  if (!examples.empty())
    return Batch::Pack(examples, decoder_start, dropout, parameters.weights().device());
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
            .saved = std::vector<std::any>(sublayers.size())};
  Walk(Direction::kForward, AllSublayers(), pass.flow, [&](int64_t sublayer) {
    const TraceSpan span("forward");
    if (training.recompute) pass.inputs[sublayer] = pass.flow;
    pass.saved[sublayer] = sublayers[sublayer]->Forward(batch, pass.flow);
    if (training.recompute) pass.saved[sublayer].reset();
  });
  if (!HasHead()) pass.flow = {};
  return pass;
}

at::Tensor Model::Backward(const Batch& batch, Pass pass, const Training& training) const {
  Head::Output out{.loss = batch.labels_t.new_zeros({}, at::kDouble)};
  if (HasHead()) {
    out = vocabulary.head->LossAndGradients(
        LabelledRows(pass.flow, batch), batch.labels_t,
        {training.scale, training.label_smoothing, training.sparse_head},
        [&] { training.on_gradients(std::ssize(sublayers)); });
    if (batch.labels_t.numel() == 0) out.hidden_gradient_td = at::zeros_like(pass.flow.hidden_td);
  }
  Flow gradient{.hidden_td = std::move(out.hidden_gradient_td)};
  Walk(Direction::kBackward, AllSublayers(), gradient, [&](int64_t sublayer) {
    const TraceSpan span("backward");
    if (training.recompute) {
      Flow input = std::move(pass.inputs[sublayer]);
      pass.saved[sublayer] = sublayers[sublayer]->Forward(batch, input);
    }
    sublayers[sublayer]->Backward(batch, std::move(pass.saved[sublayer]), gradient);
    training.on_gradients(sublayer);
  });
  if (out.rest) out.rest();
  return out.loss;
}

}  // namespace muster
