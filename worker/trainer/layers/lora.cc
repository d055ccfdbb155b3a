#include "worker/trainer/layers/lora.h"

#include <algorithm>
#include <cmath>

#include "common/models/transformer_spec.h"

namespace muster {
namespace {

std::string WithoutLastName(const std::string& name) { return name.substr(0, name.rfind('.')); }

class LoraLinear final : public Linear {
 public:
  LoraLinear(std::unique_ptr<Linear> whole, std::unique_ptr<Linear> down,
             std::unique_ptr<Linear> up, double scale)
      : whole_(std::move(whole)), down_(std::move(down)), up_(std::move(up)), scale_(scale) {}

  Precision precision() const override { return whole_->precision(); }

  at::Tensor Forward(const at::Tensor& x, const Dropout& dropout,
                     at::ScalarType type) const override {
    return whole_->Forward(x, {}, type).add_(up_->Forward(Narrowed(dropout.Of(x)), {}, type));
  }

  void Backward(const at::Tensor& x, const Dropout& dropout, const at::Tensor& out_gradient,
                at::Tensor& x_gradient, at::ScalarType type) const override {
    const at::Tensor read = dropout.Of(x);
    at::Tensor narrow_gradient;
    up_->Backward(Narrowed(read), {}, out_gradient, narrow_gradient, at::kFloat);
    at::Tensor read_gradient;
    down_->Backward(read, {}, narrow_gradient.mul_(scale_),
                    dropout.rate == 0 ? x_gradient : read_gradient, type);
    if (dropout.rate != 0) x_gradient = dropout.InPlace(read_gradient, x_gradient);
    whole_->Backward(x, {}, out_gradient, x_gradient, type);
  }

 private:
  at::Tensor Narrowed(const at::Tensor& x) const {
    return down_->Forward(x, {}, at::kFloat).mul_(scale_);
  }

  std::unique_ptr<Linear> whole_, down_, up_;
  double scale_;
};

}  // namespace

std::set<std::string> AdaptedModules(const Parameters& parameters) {
  std::set<std::string> modules;
  for (const ParameterInfo& info : parameters.infos()) {
    if (info.adapter) modules.insert(ModuleOf(WithoutLastName(info.name)));
  }
  return modules;
}

Parameters::Choice LoraOperations::Fixed() const {
  return [vocabulary = options_.trains_vocabulary](const ParameterInfo& info) {
    return !info.adapter && !(vocabulary && info.IsOfVocabulary());
  };
}

std::unique_ptr<Linear> LoraOperations::MakeLinear(Parameters& parameters,
                                                   ParameterInfo info) const {
  info.nf4 = options_.nf4_base;
  std::unique_ptr<Linear> whole = base_.MakeLinear(parameters, info);
  info.nf4 = false;
  if (!options_.modules.empty() && std::ranges::count(options_.modules, ModuleOf(info.name)) == 0)
    return whole;
  const auto make = [&](char half, std::vector<int64_t> shape, double deviation) {
    ParameterInfo own = info;
    own.name = AdapterName(info.name, half);
    own.shape = std::move(shape);
    own.initial_deviation = deviation;
    own.adapter = own.serves_units = true;
    own.units[half == 'A' ? 0 : 1] = 0;
    return base_.MakeLinear(parameters, own);
  };
  // A has the spread that PEFT gives it. B is zero, so the model starts as it was.
  auto down = make('A', {options_.rank, info.shape[1]}, 1 / std::sqrt(3 * info.shape[1]));
  auto up = make('B', {info.shape[0], options_.rank}, 0);
  return std::make_unique<LoraLinear>(std::move(whole), std::move(down), std::move(up),
                                      options_.scale());
}

std::string AdapterName(const std::string& matrix, char half) {
  // A bias keeps its last name, so that it never finds the adapter of its matrix.
  return (matrix.ends_with(".weight") ? WithoutLastName(matrix) : matrix) + ".lora_" + half +
         ".weight";
}

at::Tensor Merged(const at::Tensor& rows, const at::Tensor& rows_of_b, const at::Tensor& a,
                  double scale) {
  return Multiply(rows_of_b.to(rows.device(), at::kFloat), a.to(rows.device(), at::kFloat),
                  Precision::kFp32)
      .mul_(scale)
      .add_(rows)
      .to(rows.scalar_type());
}

}  // namespace muster
