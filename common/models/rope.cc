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

// So that Transformers 4 doesn't take its default base in silence.
void ExportOlderKeys(Json scaling, const RotaryKeys& keys, double base, TransformerSpec& spec) {
  spec.exported_config.emplace_back(keys.base, Json(base).dump());
  if (scaling.value("rope_type", "default") == "default") return;
  if (keys.scaling == nullptr) {
    FailInvalid("config.json: rope_parameters scales the positions of {}, and this version can't",
                keys.layer_type);
  }
  scaling.erase("rope_theta");
  spec.exported_config.emplace_back(keys.scaling, scaling.dump());
}

}  // namespace

void ReadRotary(const ConfigReader& config, const RotaryKeys& keys, TransformerSpec& spec) {
  const bool older = keys.scaling != nullptr && config.Has(keys.scaling);
  const char* key = older ? keys.scaling : "rope_parameters";
  Json given = config.json().value(key, Json());
  if (!older && keys.layer_type != nullptr && given.is_object())
    given = given.value(keys.layer_type, Json());
  const ConfigReader rope(given);
  const std::string type = rope.Text("rope_type", rope.Text("type", "default"));
  RotarySpec& rotary = spec.decoder.rotaries.emplace_back();
  rotary.base =
      rope.Number("rope_theta", config.Number(keys.base, keys.usual_base, 1, 1e15), 1, 1e15);
  if (!older && given.is_object()) ExportOlderKeys(given, keys, rotary.base, spec);
  rope.Number("partial_rotary_factor", config.Number("partial_rotary_factor", 1, 1, 1), 1, 1);
  // Dynamic scaling sets in past the trained length, and depends on a batch's longest sequence.
  spec.refuses_longer |= type == "dynamic";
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
