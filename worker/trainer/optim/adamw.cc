#include <c10/core/impl/VirtualGuardImpl.h>

#include <map>
#include <span>

#include "worker/trainer/optim/optimizer.h"

namespace muster {
namespace {

// In elements. So much of the state in host memory visits the device at once.
constexpr int64_t kVisit = int64_t{1} << 23;
constexpr int64_t kLongestRun = int64_t{1} << 30;  // A kernel counts a row's columns in 32 bits.

constexpr std::array kStateParts = {&AdamWTensors::mean, &AdamWTensors::mean_square,
                                    &AdamWTensors::carry};

// The work of one launch.
struct Piece {
  AdamWTensors tensors;
  AdamWStep step;
  ParameterGroup group;

  // Takes the next piece in, if in fp32 that does the same to the elements that follow these.
  bool Extend(const Piece& next, int64_t most) {
    const auto follows = [&](auto member) {
      const at::Tensor& own = tensors.*member;
      return (next.tensors.*member).storage_offset() == own.storage_offset() + own.numel();
    };
    const int64_t size = tensors.weight.numel() + next.tensors.weight.numel();
    if (size > most || tensors.live_rows.defined() || next.tensors.live_rows.defined() ||
        step.step != next.step.step || step.learning_rate != next.step.learning_rate ||
        step.weight_decay != next.step.weight_decay || !follows(&AdamWTensors::weight) ||
        !follows(&AdamWTensors::mean))
      return false;
    for (at::Tensor* each :
         {&tensors.weight, &tensors.gradient, &tensors.mean, &tensors.mean_square})
      *each = each->as_strided({size}, {1});
    return true;
  }
};

class AdamW final : public Optimizer {
 public:
  AdamW(const Parameters& parameters, const AdamWStep& settings, bool state_on_host)
      : parameters_(parameters),
        settings_(settings),
        on_host_(state_on_host && !parameters.weights().is_cpu()),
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
    // A CPU shares out rows among its threads, and bfloat16 rounds by the row.
    const bool joins = !IsBf16() && !parameters_.weights().is_cpu();
    std::vector<Piece> pieces;
    for (size_t i = 0; i < layout_.size(); ++i) {
      const ParameterInfo& info = layout_[i];
      if (!parameters_.Trains(info) || info.owned.size() == 0) continue;
      if (info.sparse) live_rows_[info.name].index_fill_(0, update.used_rows, true);
      const int64_t count =
          on_host_ ? std::min(1 + info.owned.size() / kPiece, info.owned.rows.size()) : 1;
      for (int64_t part = 0; part < count; ++part) {
        Piece piece = PieceOf(i, {info.owned.rows.Part(part, count), info.owned.columns}, update);
        if (!joins || pieces.empty() ||
            !pieces.back().Extend(piece, on_host_ ? kPiece : kLongestRun))
          pieces.push_back(std::move(piece));
      }
    }
    if (on_host_) return ApplyThroughDevice(pieces);
    for (const Piece& piece : pieces) Apply(piece);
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
  static constexpr int64_t kPiece = int64_t{1} << 22;  // The longest with its state on the host.

  bool IsBf16() const { return parameters_.weights().scalar_type() == at::kBFloat16; }

  Piece PieceOf(size_t index, const Box& part, const Update& update) {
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

    const auto state = [&](const at::Tensor& flat) {
      return flat.defined() ? layout_[index].In(flat, part) : flat;
    };
    return {
        {info.In(parameters_.weights(), part), info.In(parameters_.gradients(), part), state(mean_),
         state(mean_square_),
         info.sparse ? part.In(live_rows_[info.name], info.owned) : at::Tensor(), state(carry_)},
        step,
        info.group};
  }

  void Apply(const Piece& piece) const {
    const at::Tensor counts = AdamWUpdate(piece.tensors, piece.step);
    if (counts.defined()) counts_[static_cast<int64_t>(piece.group)].add_(counts);
  }

  // While the device fetches, updates and returns one visit's state, the host stores the last and
  // pins the next.
  void ApplyThroughDevice(std::span<const Piece> pieces) const {
    using Copies = std::vector<std::pair<at::Tensor, at::Tensor>>;  // State, and its pinned copy.
    const at::Device device = parameters_.weights().device();
    for (Copies away; !pieces.empty() || !away.empty();) {
      std::vector<Piece> visit;
      Copies copies;
      for (int64_t size = 0; !pieces.empty() && size < kVisit; pieces = pieces.subspan(1)) {
        size += visit.emplace_back(pieces.front()).tensors.weight.numel();
        for (const auto member : kStateParts) {
          if (at::Tensor& state = visit.back().tensors.*member; state.defined())
            state = copies.emplace_back(state, state.pin_memory()).second;
        }
      }
      if (!away.empty()) c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
      for (const Piece& pinned : visit) ApplyFromPinned(pinned, device);
      for (const auto& [state, pinned] : std::exchange(away, copies)) state.copy_(pinned);
    }
  }

  void ApplyFromPinned(const Piece& pinned, at::Device device) const {
    Piece piece = pinned;
    for (const auto member : kStateParts) {
      if (at::Tensor& state = piece.tensors.*member; state.defined())
        state = state.to(device, state.scalar_type(), /*non_blocking=*/true);
    }
    Apply(piece);
    for (const auto member : kStateParts) {
      if (const at::Tensor& state = pinned.tensors.*member; state.defined())
        state.copy_(piece.tensors.*member, /*non_blocking=*/true);
    }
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
