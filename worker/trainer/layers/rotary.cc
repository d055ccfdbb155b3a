#include "worker/trainer/layers/rotary.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/portable_math.h"

namespace muster {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// For each pair, from 0 if it keeps its frequency to 1 if it is slowed by the whole factor.
at::Tensor ShareSlowed(const RotarySpec& spec, const at::Tensor& frequencies) {
  if (spec.scaling == RotarySpec::Scaling::kLlama3) {
    const at::Tensor turns = frequencies.mul(spec.trained_length / kTurn);
    return turns.sub(spec.fast_turns).div(spec.slow_turns - spec.fast_turns).clamp(0, 1);
  }
  if (spec.scaling != RotarySpec::Scaling::kYarn) return frequencies.new_ones({1});
  const auto pairs = static_cast<double>(frequencies.numel());
  const auto pair_with = [&](double turns) {
    return pairs * std::log(spec.trained_length / (turns * kTurn)) / std::log(spec.base);
  };
  double first = pair_with(spec.fast_turns);
  double last = pair_with(spec.slow_turns);
  first = std::max(spec.whole_borders ? std::floor(first) : first, 0.0);
  last = std::min(spec.whole_borders ? std::ceil(last) : last, 2 * pairs - 1);
  return at::arange(pairs, at::kFloat)
      .sub(first)
      .div(last == first ? 1e-3 : last - first)
      .clamp(0, 1);
}

}  // namespace

// In fp32 throughout, because published weights were trained with its rounding of far positions.
Rotary::Rotary(const RotarySpec& spec, int64_t head_width) : amplitude_(spec.amplitude) {
  const at::Tensor plain =
      Powers(spec.base, at::arange(0, head_width, 2, at::kFloat).div(head_width)).reciprocal();
  const at::Tensor slowed = ShareSlowed(spec, plain);
  frequencies_ = plain.mul(slowed.neg().add(1)).add(plain.div(spec.factor).mul(slowed));
}

at::Tensor Rotary::At(const at::Tensor& positions_t) const {
  const at::Tensor angles =
      positions_t.to(at::kFloat).view({-1, 1, 1}).mul(Upload(frequencies_, positions_t.device()));
  return at::stack({Cosines(angles), Sines(angles)}).mul_(amplitude_);
}

}  // namespace muster
