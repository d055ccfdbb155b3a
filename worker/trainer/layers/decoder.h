#pragma once

#include <span>
#include <vector>

#include "worker/trainer/layers/model.h"

namespace muster {

using Tokens = std::vector<int32_t>;

// Runs a model on some sources a token at a time, with a cache of keys and values. The model must
// outlive it, with its weights unchanged.
class Decoder {
 public:
  // Continues a row of the last call with a token. The first call has a row for each source, in
  // order, and reads only `example`.
  struct Row {
    int64_t example = 0;
    int64_t parent = 0;
    int64_t token = 0;
  };

  // `starts` may have, for each source, a token for the decoder to start with in place of the
  // model's.
  Decoder(const Model& model, std::span<const Tokens> sources,
          std::span<const std::optional<int32_t>> starts = {});

  // What the head takes, to give each row's next token. Undefined where the head isn't.
  at::Tensor Next(std::span<const Row> rows);

 private:
  using Lists = std::vector<std::vector<int64_t>>;

  const Model& model_;
  std::shared_ptr<Parameters::Rounded> rounded_ = model_.parameters.KeepRounded();
  std::vector<int64_t> first_tokens_;
  Lists sources_;  // Each one's rows in the encoder's output.
  Lists past_;     // For each row of the last call, the cached rows that it continues.
  Flow flow_;
  DecodingStep step_;
  std::vector<SublayerCache> caches_;
};

}  // namespace muster
