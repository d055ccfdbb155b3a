#include <cmath>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/models/families.h"

namespace muster {
namespace {

void ReadYarn(const ConfigReader& rope, RotarySpec& rotary) {
  rotary.scaling = RotarySpec::Scaling::kYarn;
  rotary.slow_turns = rope.Number("beta_slow", 1, 1e-6, 1e6);
  rotary.fast_turns = rope.Number("beta_fast", 32, 1e-6, 1e6);
  rotary.whole_borders = rope.Flag("truncate", true);
  const auto growth = [&](double scale) { return 1 + 0.1 * scale * std::log(rotary.factor); };
  const double part = rope.Number("mscale", 0, 0, 1e3);
  const double whole = rope.Number("mscale_all_dim", 0, 0, 1e3);
  rotary.amplitude = rope.Number(
      "attention_factor", part > 0 && whole > 0 ? growth(part) / growth(whole) : growth(1), 0, 1e3);
}

}  // namespace

// Transformers 5 has all of it in rope_parameters; older configs have rope_theta and rope_scaling.
void ReadRotary(const ConfigReader& config, TransformerSpec& spec) {
  const char* key = config.Has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const ConfigReader rope(config.json().value(key, Json()));
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  RotarySpec& rotary = spec.decoder.rotary.emplace();
  rotary.base = rope.Number("rope_theta", config.Number("rope_theta", 1e4, 1, 1e15), 1, 1e15);
  rope.Number("partial_rotary_factor", config.Number("partial_rotary_factor", 1, 1, 1), 1, 1);
  // Dynamic scaling sets in past the trained length, and depends on a batch's longest sequence.
  spec.refuses_longer = type == "dynamic";
  if (type == "default" || type == "dynamic") return;

  const auto length = static_cast<double>(spec.trained_length);
  rotary.trained_length = rope.Number("original_max_position_embeddings", length, 1, 1e12);
  rotary.factor = rope.Number("factor", length / rotary.trained_length, 1, 1e6);
  if (type == "linear") {
    rotary.scaling = RotarySpec::Scaling::kLinear;
  } else if (type == "llama3") {
    rotary.scaling = RotarySpec::Scaling::kLlama3;
    rotary.slow_turns = rope.Number("low_freq_factor", 1, 1e-6, 1e6);
    rotary.fast_turns = rope.Number("high_freq_factor", 4, rotary.slow_turns * 1.0001, 1e6);
  } else if (type == "yarn") {
    ReadYarn(rope, rotary);
  } else {
    FailInvalid("config.json: {} is {}; this version has linear, dynamic, llama3 and yarn", key,
                Quoted(type));
  }
}

}  // namespace muster
