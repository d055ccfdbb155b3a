#include <map>

#include "worker/trainer/optim/optimizer.h"

namespace muster {
namespace {

class AdamW final : public Optimizer {
 public:
  AdamW(const Parameters& parameters, const AdamWStep& settings, bool state_on_host)
      : parameters_(parameters),
        settings_(settings),
        on_host_(state_on_host),
        layout_(parameters.infos()) {
    for (ParameterInfo& info : layout_) info.held = info.owned;
    LayOut(layout_);
    const at::Tensor& weights = parameters.weights();
    const at::TensorOptions options =
        on_host_ ? weights.options().device(at::kCPU) : weights.options();
    mean_ = ZerosFor(layout_, options);
    mean_square_ = ZerosFor(layout_, options);
    if (IsBf16() && settings.rounding == Rounding::kCompensated)
      carry_ = ZerosFor(layout_, options);
    for (const ParameterInfo& info : layout_) {
      if (info.sparse)
        live_rows_[info.name] = weights.new_zeros({info.held.rows.size()}, at::kBool);
    }
  }

  void Step(const Update& update) override {
    if (IsBf16()) counts_ = parameters_.weights().new_zeros({kGroupNames.size(), 2}, at::kLong);
    for (size_t i = 0; i < layout_.size(); ++i) {
      const ParameterInfo& info = layout_[i];
      if (!parameters_.Trains(info) || info.owned.size() == 0) continue;
      if (info.sparse) live_rows_[info.name].index_fill_(0, update.used_rows, true);
      const int64_t pieces =
          on_host_ ? std::min(1 + info.owned.size() / kPiece, info.owned.rows.size()) : 1;
      for (int64_t piece = 0; piece < pieces; ++piece)
        UpdatePart(i, {info.owned.rows.Part(piece, pieces), info.owned.columns}, update);
    }
  }

  std::vector<StateBuffer> State() const override {
    std::vector<StateBuffer> state = {{"adamw_mean", mean_, layout_},
                                      {"adamw_mean_square", mean_square_, layout_}};
    if (carry_.defined()) state.push_back({"adamw_carry", carry_, layout_});
    return state;
  }

  std::vector<double> CountUpdates() const override {
    if (!counts_.defined()) return {};
    const at::Tensor counts = counts_.cpu().to(at::kDouble);
    return {counts.data_ptr<double>(), counts.data_ptr<double>() + counts.numel()};
  }

  void StateWasReplaced() override {
    for (const ParameterInfo& info : layout_) {
      if (!info.sparse || info.held.size() == 0) continue;
      const at::Tensor mean = info.In(mean_);
      live_rows_[info.name].copy_(
          mean.amax(1).logical_or(mean.amin(1)).logical_or_(info.In(mean_square_).amax(1)));
    }
  }

 private:
  static constexpr int64_t kPiece = int64_t{1} << 22;  // Of host state that visits the device.

  bool IsBf16() const { return parameters_.weights().scalar_type() == at::kBFloat16; }

  void UpdatePart(size_t index, const Box& part, const Update& update) {
    const ParameterInfo& info = parameters_.infos()[index];
    AdamWStep step = settings_;
    step.step = update.StepOf(info);
    step.learning_rate = update.learning_rate(info.group);
    step.weight_decay = info.decays ? update.weight_decay : 0;
    step.gradient_scale = update.gradient_scale;
    // By the part's place in the whole model, so that its copies round alike, and no others do.
    const int64_t place =
        info.whole_offset + part.rows.begin * info.Whole().columns.size() + part.columns.begin;
    step.rounding_key = HashWords(
        {settings_.rounding_key, static_cast<uint64_t>(update.step), static_cast<uint64_t>(place)});

    const at::Tensor weight = info.In(parameters_.weights(), part);
    const auto fetch = [&](const at::Tensor& flat) {
      if (!flat.defined()) return flat;
      return layout_[index]
          .In(flat, part)
          .to(weight.options(), /*non_blocking=*/false, /*copy=*/on_host_);
    };
    const AdamWTensors tensors{
        weight,
        info.In(parameters_.gradients(), part),
        fetch(mean_),
        fetch(mean_square_),
        info.sparse ? part.In(live_rows_[info.name], info.owned) : at::Tensor(),
        fetch(carry_)};
    const at::Tensor counts = AdamWUpdate(tensors, step);
    if (counts.defined()) counts_[static_cast<int64_t>(info.group)].add_(counts);
    if (!on_host_) return;
    layout_[index].In(mean_, part).copy_(tensors.mean);
    layout_[index].In(mean_square_, part).copy_(tensors.mean_square);
    if (carry_.defined()) layout_[index].In(carry_, part).copy_(tensors.carry);
  }

  const Parameters& parameters_;
  AdamWStep settings_;
  bool on_host_;
  std::vector<ParameterInfo> layout_;  // Of the three buffers, which hold what is owned.
  at::Tensor mean_;
  at::Tensor mean_square_;
  at::Tensor carry_;
  at::Tensor counts_;                            // As CountUpdates gives them.
  std::map<std::string, at::Tensor> live_rows_;  // Of each sparse parameter.
};

}  // namespace

std::unique_ptr<Optimizer> MakeAdamW(const Parameters& parameters, const AdamWStep& settings,
                                     bool state_on_host) {
  return std::make_unique<AdamW>(parameters, settings, state_on_host);
}

}  // namespace muster
