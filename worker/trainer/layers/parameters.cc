#include "worker/trainer/layers/parameters.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <utility>

#include "common/base/hash.h"
#include "worker/trainer/kernels/memory.h"

namespace muster {

int64_t ParameterInfo::size() const { return c10::multiply_integers(shape); }

Extent ParameterInfo::Place() const {
  constexpr int64_t kCacheLine = 16;
  return {offset, offset + (held.size() + kCacheLine - 1) / kCacheLine * kCacheLine};
}

at::Tensor ParameterInfo::In(const at::Tensor& flat) const {
  const std::array sizes = {held.rows.size(), held.columns.size()};
  const at::IntArrayRef part(sizes.data(), shape.size());
  return flat.as_strided(part, c10::contiguous_strides(part), flat.storage_offset() + offset);
}

int64_t LayOut(std::vector<ParameterInfo>& infos) {
  int64_t size = 0;
  for (ParameterInfo& info : infos) {
    info.offset = size;
    size = info.Place().end;
  }
  return size;
}

at::Tensor ZerosFor(const std::vector<ParameterInfo>& infos, at::TensorOptions options) {
  at::Tensor buffer = LazyZeros(infos.empty() ? 0 : infos.back().Place().end, options);
  for (const ParameterInfo& info : infos) {
    if (info.sparse && info.held.size() > 0) ExpectSparseWrites(info.In(buffer));
  }
  return buffer;
}

const ParameterInfo& Parameters::Handle::info() const {
  return (fixed_ ? owner_->fixed_infos_ : owner_->infos_)[index_];
}

at::Tensor Parameters::Handle::Weight() const {
  const auto loan = owner_->loans_.find(&info());
  if (loan != owner_->loans_.end()) return loan->second.weight;
  return info().In(fixed_ ? owner_->fixed_ : owner_->weights_);
}

at::Tensor Parameters::Handle::Operand(Precision precision) const {
  const at::Tensor& stored = fixed_ ? owner_->fixed_ : owner_->weights_;
  const at::ScalarType type = OperandType(precision, stored.device());
  const std::shared_ptr<Rounded> rounded = owner_->rounded_.lock();
  if (type == at::kFloat || type == stored.scalar_type() || !rounded ||
      owner_->loans_.contains(&info()))
    return Weight();
  at::Tensor& flat = rounded->flat.at(fixed_ ? 1 : 0);
  int64_t& first = rounded->first.at(fixed_ ? 1 : 0);
  if (!flat.defined()) {
    // An embedding that isn't the head comes first, and is in no product.
    const ParameterInfo& front = (fixed_ ? owner_->fixed_infos_ : owner_->infos_).front();
    first = front.sparse ? front.Place().end : 0;
    flat = stored.slice(0, first).to(type);
  }
  const Box& held = info().held;
  return flat.as_strided({held.rows.size(), held.columns.size()}, {held.columns.size(), 1},
                         info().offset - first);
}

at::Tensor Parameters::Handle::Gradient() const {
  if (fixed_ || !owner_->Trains(info())) return {};
  const auto loan = owner_->loans_.find(&info());
  return loan != owner_->loans_.end() ? loan->second.gradient : info().In(owner_->gradients_);
}

void Parameters::Handle::AddColumnSums(const at::Tensor& out_gradient) const {
  if (const at::Tensor gradient = Gradient(); gradient.defined())
    gradient.add_(out_gradient.sum(0, /*keepdim=*/false, at::kFloat));
}

Parameters::Handle Parameters::Declare(ParameterInfo info) {
  const bool fixed = IsFixed(info);
  int64_t& size = fixed ? fixed_size_ : size_;
  std::vector<ParameterInfo>& infos = fixed ? fixed_infos_ : infos_;
  info.sublayer = sublayer_;
  info.held = info.owned = info.Whole();
  info.offset = info.whole_offset = size;
  size = info.Place().end;
  infos.push_back(std::move(info));
  return {*this, infos.size() - 1, fixed};
}

void Parameters::Restrict(const std::function<void(ParameterInfo&)>& choose) {
  std::ranges::for_each(infos_, choose);
  std::ranges::for_each(fixed_infos_, choose);
  size_ = LayOut(infos_);
  fixed_size_ = LayOut(fixed_infos_);
}

void Parameters::Allocate(at::Device device, bool with_gradients, at::ScalarType type) {
  weights_ = LazyZeros(size_, at::device(device).dtype(type));
  fixed_ = LazyZeros(fixed_size_, weights_.options());
  if (with_gradients) gradients_ = ZerosFor(infos_, weights_.options());
}

void Parameters::ForEach(
    const std::function<void(const ParameterInfo&, const at::Tensor&)>& visit) const {
  for (const ParameterInfo& info : infos_) visit(info, info.In(weights_));
  for (const ParameterInfo& info : fixed_infos_) visit(info, info.In(fixed_));
}

void Parameters::InitializeRandomly(int64_t seed, const Choice& which) const {
  ForEach([&](const ParameterInfo& info, const at::Tensor& weight) {
    if (which && !which(info)) return;
    const uint64_t key = RandomKey(seed, RandomUse::kWeights,
                                   IsFixed(info) ? ~info.whole_offset : info.whole_offset);
    const Box& box = info.held;
    const int64_t width = info.Whole().columns.size();
    const at::Tensor values = at::empty(weight.sizes());
    auto* data = values.data_ptr<float>();
    at::parallel_for(0, box.rows.size(), 1 + (1 << 14) / width, [&](int64_t begin, int64_t end) {
      float* next = data + begin * box.columns.size();
      for (int64_t row = box.rows.begin + begin; row < box.rows.begin + end; ++row) {
        for (int64_t column = box.columns.begin; column < box.columns.end; ++column)
          *next++ = NearlyNormal(key, row * width + column);
      }
    });
    weight.copy_(values.mul_(info.initial_deviation).add_(info.initial_mean));
  });
}

std::shared_ptr<Parameters::Rounded> Parameters::KeepRounded() const {
  std::shared_ptr<Rounded> rounded = rounded_.lock();
  if (!rounded && room_to_round_) rounded_ = rounded = std::make_shared<Rounded>();
  return rounded;
}

void Parameters::ReplaceGradients() {
  if (!gradients_.defined()) return;
  gradients_.reset();
  gradients_ = ZerosFor(infos_, weights_.options());
}

}  // namespace muster
