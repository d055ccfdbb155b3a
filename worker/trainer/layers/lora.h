// LoRA (Hu et al., 2021): a fixed matrix W acts as W + scale × B A, where only A and B train.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "worker/trainer/layers/operations.h"

namespace muster {

struct LoraOptions {
  int64_t rank = 0;
  double alpha = 0;
  std::vector<std::string> modules;  // Such as "q_proj". Empty for every matrix of the layers.
  bool trains_vocabulary = false;    // The embedding and the head train whole.
  bool nf4_base = false;             // The fixed matrices of the layers are held in four bits.

  double scale() const { return alpha / static_cast<double>(rank); }
};

// Those that have an adapter, such as "q_proj".
std::set<std::string> AdaptedModules(const Parameters& parameters);

// Parameters are named as in PEFT. `base` must outlive it.
class LoraOperations final : public Operations {
 public:
  LoraOperations(const Operations& base, LoraOptions options)
      : base_(base), options_(std::move(options)) {}

  Parameters::Choice Fixed() const override;
  Units MakeUnits(int64_t total) const override { return base_.MakeUnits(total); }
  std::unique_ptr<Linear> MakeLinear(Parameters& parameters, ParameterInfo info) const override;
  Vocabulary MakeVocabulary(Parameters& parameters, VocabularyInfo info) const override {
    return base_.MakeVocabulary(parameters, std::move(info));
  }

 private:
  const Operations& base_;
  LoraOptions options_;
};

// Of the half 'A' or 'B' of a matrix's adapter.
std::string AdapterName(const std::string& matrix, char half);
// Rows of a matrix with its adapter added: the same rows of B, and all of A.
at::Tensor Merged(const at::Tensor& rows, const at::Tensor& rows_of_b, const at::Tensor& a,
                  double scale);

}  // namespace muster
