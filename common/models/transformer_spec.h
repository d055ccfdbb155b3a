// The one description of a model, which the trainer builds and the planner prices. families.h makes
// it from a config.json. It needs only the standard library, as the trainer's layers do.
//
// A checkpoint depends on the order of sublayers and of their weights: dropout is keyed by the
// first, and random weights by the second.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/models/activation.h"
#include "common/models/text_spec.h"

namespace muster {

struct WeightSpec {
  std::string name;  // As in Transformers' state dict.
  double initial_deviation = 0;
  bool overflows_fp16 = false;  // Its products then stay in fp32 under fp16-mixed.
  bool biased = false;          // Only a layer's matrix can be.
};

// One side of a matrix.
struct Axis {
  int64_t size = 0;
  int64_t units = 0;  // The heads or inner features that it runs over; 0 if it doesn't.
};

struct MatrixSpec {
  WeightSpec weight;
  Axis outputs;
  Axis inputs;
  bool reads_memory = false;  // Its input is the encoder's output.
};

struct NormSpec {
  enum class Kind : uint8_t {
    kRms,
    kRmsPlusOne,  // It multiplies by one more than its weight.
    kLayer        // It also takes the mean away, and adds a bias.
  };

  std::string name;
  double epsilon = 1e-6;
  double initial_weight = 1;
  Kind kind = Kind::kRms;
};

// A sublayer gives after(x + dropout(on_branch(branch(before(x))))).
struct ResidualNorms {
  std::optional<NormSpec> before, on_branch, after;
};

// T5's learned bias on attention scores, by the bucket of the distance from query to key.
struct PositionBiasSpec {
  WeightSpec table;
  int64_t buckets = 32;
  int64_t max_distance = 128;
};

struct AttentionSpec {
  ResidualNorms norms;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Each serves a run of heads / key_heads.
  int64_t head_width = 0;
  double query_scale = 1;  // The whole factor on the scores, such as Llama's 1/√head_width.
  WeightSpec query, key, value, output;
  std::optional<NormSpec> query_norm, key_norm;  // Of each head, before it is rotated.
  double score_cap = 0;  // Above 0, a score becomes cap × tanh(score / cap). Only with no bias.
  // The most tokens that one attends to, itself among them. Only in a decoder with no bias.
  int64_t window = INT64_MAX;
  int64_t rotary = 0;                             // Which of its stack's it uses.
  std::optional<PositionBiasSpec> position_bias;  // Only where its stack has none.

  std::vector<MatrixSpec> Matrices(int64_t width, bool cross) const {
    const Axis all{heads * head_width, key_heads};
    const Axis shared{key_heads * head_width, key_heads};
    return {{query, all, {width}},
            {key, shared, {width}, cross},
            {value, shared, {width}, cross},
            {output, {width}, all}};
  }
};

// out(activation(in(x)) × gate(x)).
struct FeedForwardSpec {
  ResidualNorms norms;
  int64_t features = 0;
  Activation activation = Activation::kRelu;
  WeightSpec in;
  std::optional<WeightSpec> gate;
  WeightSpec out;

  std::vector<MatrixSpec> Matrices(int64_t width) const {
    const Axis inner{features, features};
    std::vector<MatrixSpec> matrices = {{in, inner, {width}}};
    if (gate) matrices.push_back({*gate, inner, {width}});
    matrices.push_back({out, {width}, inner});
    return matrices;
  }
};

struct LayerSpec {
  AttentionSpec attention;
  std::optional<AttentionSpec> cross_attention;
  FeedForwardSpec feed_forward;
};

// Transformers' rope_parameters.
struct RotarySpec {
  enum class Scaling : uint8_t { kNone, kLinear, kLlama3, kYarn };

  double base = 10'000;
  Scaling scaling = Scaling::kNone;
  double factor = 1;
  double trained_length = 0;
  // A pair that makes more turns than `fast_turns` over the trained length keeps its frequency, and
  // one that makes fewer than `slow_turns` is slowed by the whole factor.
  double slow_turns = 0;
  double fast_turns = 0;
  bool whole_borders = true;  // YaRN's "truncate".
  double amplitude = 1;       // YaRN's "attention_factor".
};

// A vector for each position, which is added to the token's embedding.
struct AbsolutePositionsSpec {
  // Both kinds of sinusoid have all their sines before their cosines. They differ in the slowest
  // frequency: fairseq's reaches 1/10,000, and Marian's stops one step short of that.
  enum class Kind : uint8_t { kLearned, kFairseqSinusoids, kMarianSinusoids };

  Kind kind = Kind::kLearned;
  int64_t first = 0;  // The position of a sequence's first token.
  WeightSpec table;   // These two are for learned ones.
  int64_t rows = 0;
};

// An encoder or a decoder. Its layers share their positions, so they have equal heads.
struct StackSpec {
  std::vector<LayerSpec> layers;
  std::vector<RotarySpec> rotaries;
  std::optional<PositionBiasSpec> position_bias;  // Only in a model with an encoder.
  std::optional<AbsolutePositionsSpec> positions;
  std::optional<NormSpec> embedding_norm;
  std::optional<NormSpec> final_norm;
  double output_scale = 1;  // After the final norm, so a decoder's also scales the logits.
};

struct VocabularySpec {
  int64_t size = 0;
  WeightSpec embedding;
  std::vector<std::string> embedding_aliases;  // Other names that a file may have it under.
  WeightSpec head;                             // Unused if it is tied.
  bool tied = false;
  bool tied_if_stored_so = false;  // With weights at hand, their files decide.
  int64_t padding_token = -1;      // If there is one, reading it gives its row no gradient.
  int32_t decoder_start = 0;       // In a model with an encoder.
  bool must_be_tied = false;       // Transformers couldn't load it otherwise.
  double embedding_scale = 1;
  bool rounds_embedding_scale = false;  // To the type that the weights are stored in.
  std::string logit_bias;  // The name of a [1, size] tensor that never trains, if there is one.
  double logit_cap = 0;    // As AttentionSpec::score_cap.
};

struct DropoutRates {
  double hidden = 0;      // The embeddings, and what each sublayer adds.
  double attention = 0;   // Its weights.
  double activation = 0;  // Inside the feed-forward.
  double output = 0;      // After a stack's final norm. Only in a model with an encoder.
  double encoder_layer = 0, decoder_layer = 0;  // LayerDrop, which skips a layer for a whole step.
  double adapter = 0;                           // What LoRA's adapters read.
};

struct DropoutSpec {
  DropoutRates rates;
  std::vector<double DropoutRates::*> main;  // Those that the config's main rate gives.

  // With a job's own rate in place of the main one. 0 turns off all the others too.
  DropoutRates With(std::optional<double> rate) const {
    if (!rate) return rates;
    DropoutRates changed = *rate == 0 ? DropoutRates{} : rates;
    for (const auto member : main) changed.*member = *rate;
    return changed;
  }
};

struct TransformerSpec {
  int64_t width = 0;
  VocabularySpec vocabulary;
  std::optional<StackSpec> encoder;  // With none, an input and its output are one sequence.
  StackSpec decoder;
  DropoutSpec dropout;
  TextSpec text;
  int64_t trained_length = INT64_MAX;  // The longest sequence that it was made for.
  bool refuses_longer = false;
  // Keys that an export's config.json must have, with their values in JSON.
  std::vector<std::pair<std::string, std::string>> exported_config;
  // Other ways in which a file may start a tensor's name, each with the way that it starts here.
  std::vector<std::pair<std::string, std::string>> stored_prefixes;
};

// What a pipeline is cut between. It points into its TransformerSpec.
struct SublayerSpec {
  enum class Kind : uint8_t { kInput, kAttention, kCrossAttention, kFeedForward, kOutput };

  Kind kind = Kind::kInput;
  bool in_encoder = false;
  const StackSpec* stack = nullptr;
  const AttentionSpec* attention = nullptr;  // Each of these is set only for its own kind.
  const FeedForwardSpec* feed_forward = nullptr;
  int64_t layer = 0;  // Within its stack.
};

inline std::vector<SublayerSpec> SublayersOf(const TransformerSpec& spec) {
  using enum SublayerSpec::Kind;
  std::vector<SublayerSpec> all;
  const auto add = [&](const StackSpec& stack, bool in_encoder) {
    all.push_back({kInput, in_encoder, &stack});
    for (const LayerSpec& layer : stack.layers) {
      const int64_t number = &layer - stack.layers.data();
      all.push_back({kAttention, in_encoder, &stack, &layer.attention, nullptr, number});
      if (layer.cross_attention)
        all.push_back(
            {kCrossAttention, in_encoder, &stack, &*layer.cross_attention, nullptr, number});
      all.push_back({kFeedForward, in_encoder, &stack, nullptr, &layer.feed_forward, number});
    }
    all.push_back({kOutput, in_encoder, &stack});
  };
  if (spec.encoder) add(*spec.encoder, /*in_encoder=*/true);
  add(spec.decoder, /*in_encoder=*/false);
  return all;
}

// Of the bias that goes with a matrix or a norm.
inline std::string BiasName(const std::string& weight) {
  return weight.substr(0, weight.rfind('.')) + ".bias";
}

// "q_proj" for "model.layers.0.self_attn.q_proj.weight", as model.lora.modules names it.
inline std::string ModuleOf(const std::string& weight) {
  const std::string path = weight.substr(0, weight.rfind('.'));
  return path.substr(path.rfind('.') + 1);
}

}  // namespace muster
