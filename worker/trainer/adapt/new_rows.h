// Where a new vocabulary's rows come from. One recipe serves both the embedding and the head.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "worker/trainer/adapt/token_vectors.h"
#include "worker/trainer/text/tokenizer.h"

namespace muster {

struct RowPart {
  int32_t old_id = 0;
  float weight = 1;
};
// For each new token, the old rows that make up its own. With none, it is drawn at random.
using RowRecipe = std::vector<std::vector<RowPart>>;

// Only the special tokens keep their rows.
RowRecipe SpecialRows(const Tokenizer& old, const Tokenizer& now);
// So does every token that both have, however each spells it.
RowRecipe SharedRows(const Tokenizer& old, const Tokenizer& now);

// These two fill in a recipe of shared rows: with the mean of a token's old pieces, or by FOCUS
// (Dobler and de Melo, 2023).
void AddMeans(const Tokenizer& old, const Tokenizer& now, RowRecipe& recipe);
void AddNeighbours(const std::map<int32_t, TokenVector>& vectors, RowRecipe& recipe);

// The nearest probabilities to the scores (Martins and Astudillo, 2016) are what each has above
// this threshold.
double SparsemaxThreshold(std::span<const float> scores);

// In fp32. Random rows have the old ones' mean and spread in each dimension.
at::Tensor MakeRows(const RowRecipe& recipe, const at::Tensor& old_vd, uint64_t key);

}  // namespace muster
