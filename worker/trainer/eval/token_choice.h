// From the head's scores to the tokens that a search goes on with.
#pragma once

#include <span>

#include "common/job/search_options.h"
#include "worker/trainer/layers/decoder.h"

namespace muster {

// What a row has so far.
struct RowHistory {
  std::span<const int32_t> given;  // The prompt, or the token that the decoder started with.
  std::span<const int32_t> written;
  uint64_t key = 0;  // It seeds a sample.
};

// The candidates for each row's next token, best first, on every rank of the model. `position` is
// the number of tokens that each has written.
Choices ChooseTokens(const Model& model, const at::Tensor& hidden_rd,
                     std::span<const RowHistory> rows, int64_t position,
                     const SearchOptions& options);

}  // namespace muster
