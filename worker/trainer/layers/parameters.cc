#include "worker/trainer/layers/parameters.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include <algorithm>
#include <utility>

#include "common/base/hash.h"
#include "worker/trainer/kernels/aligned_rows.h"
#include "worker/trainer/kernels/memory.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/layers/parcel_gradients.h"

namespace muster {
namespace {

int64_t WithGap(int64_t size) {
  constexpr int64_t kCacheLine = 16;
  return (size + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Blocks are those of the whole matrix, so that every layout trains on the same base.
Box HeldBlocks(const ParameterInfo& info) {
  const auto [begin, end] = info.held.columns;
  return {info.held.rows,
          {begin / kNf4Block * kNf4Block,
           std::min((end + kNf4Block - 1) / kNf4Block * kNf4Block, info.shape[1])}};
}

}  // namespace

int64_t ParameterInfo::size() const { return c10::multiply_integers(shape); }

Extent ParameterInfo::Place() const { return {offset, offset + (nf4 ? 0 : WithGap(held.size()))}; }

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
  return (fixed_ ? owner_->fixed_infos_
                 : owner_->infos_)[owner_->places_.at(fixed_ ? 1 : 0)[index_]];
}

at::Tensor Parameters::Handle::In(const at::Tensor& flat, int64_t first) const {
  if (info().shape.size() == 1)
    return flat.narrow(0, info().offset - first, info().held.rows.size() + joined_rows_);
  const int64_t columns = info().held.columns.size();
  return flat.as_strided({info().held.rows.size() + joined_rows_, columns}, {columns, 1},
                         flat.storage_offset() + info().offset - first);
}

int64_t Parameters::Handle::rows() const {
  const auto loan = owner_->loans_.find(&info());
  return loan != owner_->loans_.end() ? loan->second.weight.size(0)
                                      : info().held.rows.size() + joined_rows_;
}

std::optional<Parameters::Handle> Parameters::Handle::JoinedWith(const Handle& next) const {
  const int64_t columns = info().held.columns.size();
  if (fixed_ != next.fixed_ || info().nf4 || owner_->loans_.contains(&info()) ||
      next.info().held.columns.size() != columns ||
      next.info().offset != info().offset + rows() * columns)
    return std::nullopt;
  Handle joined = *this;
  joined.joined_rows_ += next.rows();
  return joined;
}

at::Tensor Parameters::Handle::Weight() const {
  const auto loan = owner_->loans_.find(&info());
  if (loan != owner_->loans_.end()) return loan->second.weight;
  if (info().nf4) return owner_->Read(info(), info().held);
  return In(fixed_ ? owner_->fixed_ : owner_->weights_);
}

at::Tensor Parameters::Handle::Operand(Precision precision) const {
  const at::Tensor& stored = fixed_ ? owner_->fixed_ : owner_->weights_;
  const at::ScalarType type = OperandType(precision, stored.device());
  const std::shared_ptr<Rounded> rounded = owner_->rounded_.lock();
  if (owner_->loans_.contains(&info())) return Weight();
  if (info().nf4) return owner_->FromNf4(info(), info().held, type);
  if (type == at::kFloat || type == stored.scalar_type() || !rounded) return Weight();
  at::Tensor& flat = rounded->flat.at(fixed_ ? 1 : 0);
  int64_t& first = rounded->first.at(fixed_ ? 1 : 0);
  if (!flat.defined()) {
    // An embedding that isn't the head comes first, and is in no product.
    const ParameterInfo& front = (fixed_ ? owner_->fixed_infos_ : owner_->infos_).front();
    first = front.sparse ? front.Place().end : 0;
    flat = stored.slice(0, first).to(type);
  }
  return In(flat, first);
}

void Parameters::Handle::Project(const at::Tensor& out, const at::Tensor& x,
                                 Precision precision) const {
  if (const std::vector<Extent> runs = SeparateRows(x); !runs.empty()) {
    for (const Extent run : runs) {
      ChangeAlignedRows(run.In(out), [&](at::Tensor& own) {
        MultiplyInto(own, AlignedRows(run.In(x)), Weight().t(), precision);
      });
    }
    return;
  }
  Int8Copies* copies = owner_->int8_;
  if (copies == nullptr || !x.is_cpu() || info().adapter)
    return MultiplyInto(out, x, Operand(precision).t(), precision);
  // A copy of every loan would undo what sharding saves.
  if (owner_->loans_.contains(&info())) return Int8Matrix(Weight()).MultiplyInto(out, x);
  const std::pair key(&info(), joined_rows_);
  if (!copies->contains(key)) copies->emplace(key, Weight());
  copies->at(key).MultiplyInto(out, x);
}

at::Tensor Parameters::Handle::Gradient() const {
  if (fixed_ || !owner_->Trains(info())) return {};
  const auto loan = owner_->loans_.find(&info());
  return loan != owner_->loans_.end() ? loan->second.gradient : In(owner_->gradients_);
}

// cuBLAS picks its order of additions by the number of rows. A CPU's has only one.
std::vector<Extent> Parameters::Handle::SeparateRows(const at::Tensor& x) const {
  if (owner_->parcels_ == nullptr || x.is_cpu()) return {};
  return owner_->parcels_->Cut(info(), x.size(0));
}

void Parameters::Handle::ForEachJoined(
    const std::function<void(const ParameterInfo&, Extent)>& visit) const {
  const ParameterInfo* each = &info();
  for (int64_t first = 0; first < rows(); first += (each++)->shape[0])
    visit(*each, {first, first + each->shape[0]});
}

void Parameters::Handle::AddGradient(
    int64_t rows, const std::function<void(Extent, const at::Tensor&)>& add) const {
  const at::Tensor gradient = Gradient();
  if (owner_->parcels_ == nullptr || !gradient.defined()) return add({0, rows}, gradient);
  for (const Extent parcel : owner_->parcels_->Cut(info(), rows)) {
    const at::Tensor own = at::zeros_like(gradient);
    add(parcel, own);
    ForEachJoined([&](const ParameterInfo& each, Extent part) {
      owner_->parcels_->SumOf(each).Add(part.In(own));
    });
  }
}

void Parameters::Handle::AddMatrixGradient(const at::Tensor& x, const at::Tensor& out_gradient,
                                           Precision precision) const {
  at::Tensor gradient = Gradient();
  if (!gradient.defined()) return;
  if (owner_->parcels_ == nullptr) return AddProduct(gradient, out_gradient.t(), x, precision);
  ForEachJoined([&](const ParameterInfo& each, Extent outputs) {
    const IntegerSum sum = owner_->parcels_->SumOf(each);
    const at::Tensor own = out_gradient.slice(1, outputs.begin, outputs.end);
    for (const Extent parcel : owner_->parcels_->Cut(each, x.size(0)))
      sum.AddTransposedProduct(AlignedRows(parcel.In(own)), AlignedRows(parcel.In(x)));
  });
}

void Parameters::Handle::AddInputGradient(at::Tensor& x_gradient, const at::Tensor& out_gradient,
                                          Precision precision, at::ScalarType type) const {
  const at::Tensor matrix = Operand(precision);
  const std::vector<Extent> runs = SeparateRows(out_gradient);
  if (runs.empty()) return AddProduct(x_gradient, out_gradient, matrix, precision, type);
  if (!x_gradient.defined())
    x_gradient = out_gradient.new_zeros({out_gradient.size(0), matrix.size(1)}, type);
  for (const Extent run : runs) {
    ChangeAlignedRows(run.In(x_gradient), [&](at::Tensor& own) {
      AddProduct(own, AlignedRows(run.In(out_gradient)), matrix, precision);
    });
  }
}

void Parameters::Handle::AddColumnSums(const at::Tensor& out_gradient) const {
  AddGradient(out_gradient.size(0), [&](Extent rows, const at::Tensor& gradient) {
    if (!gradient.defined()) return;
    gradient.add_(
        SumOfRows(owner_->parcels_ == nullptr ? out_gradient : AlignedRows(rows.In(out_gradient))));
  });
}

Parameters::Handle Parameters::Declare(ParameterInfo info) {
  const bool fixed = IsFixed(info);
  int64_t& size = fixed ? fixed_size_ : size_;
  std::vector<ParameterInfo>& infos = fixed ? fixed_infos_ : infos_;
  info.sublayer = sublayer_;
  info.rows = info.rows.value_or(rows_);
  info.held = info.owned = info.Whole();
  info.whole_offset = whole_size_.at(fixed ? 1 : 0);
  whole_size_.at(fixed ? 1 : 0) += WithGap(info.size());
  auto place = infos.end();
  while (info.shape.size() > 1 && place != infos.begin() && place[-1].bias &&
         place[-1].sublayer == sublayer_)
    --place;
  const auto at = static_cast<size_t>(place - infos.begin());
  infos.insert(place, std::move(info));
  size = LayOut(infos);
  std::vector<size_t>& places = places_.at(fixed ? 1 : 0);
  for (size_t& each : places) each += each >= at ? 1 : 0;
  places.push_back(at);
  return {*this, places.size() - 1, fixed};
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

void Parameters::ForEach(const std::function<void(const ParameterInfo&)>& visit) const {
  std::ranges::for_each(infos_, visit);
  std::ranges::for_each(fixed_infos_, visit);
}

void Parameters::Fill(const Choice& which,
                      const std::function<void(const ParameterInfo&, const at::Tensor&)>& write) {
  ForEach([&](const ParameterInfo& info) {
    if (which && !which(info)) return;
    if (!info.nf4) return write(info, info.In(IsFixed(info) ? fixed_ : weights_));
    ParameterInfo wider = info;
    wider.held = HeldBlocks(info);
    const at::Tensor values = at::empty({wider.held.rows.size(), wider.held.columns.size()});
    write(wider, values);
    nf4_[&info] = Nf4Matrix(values, weights_.device());
  });
}

at::Tensor Parameters::FromNf4(const ParameterInfo& info, const Box& part,
                               at::ScalarType type) const {
  if (part.size() == 0) return weights_.new_empty({part.rows.size(), part.columns.size()}, type);
  const int64_t top = info.held.rows.begin;
  return part
      .In(nf4_.at(&info).Rows(part.rows.begin - top, part.rows.end - top, type),
          {part.rows, HeldBlocks(info).columns})
      .contiguous();
}

at::Tensor Parameters::Read(const ParameterInfo& info, const Box& part) const {
  return info.nf4 ? FromNf4(info, part, weights_.scalar_type())
                  : info.In(IsFixed(info) ? fixed_ : weights_, part);
}

int64_t Parameters::FixedBytes() const {
  auto bytes = static_cast<int64_t>(fixed_.nbytes());
  for (const auto& [info, matrix] : nf4_) bytes += matrix.bytes();
  return bytes;
}

void Parameters::InitializeRandomly(int64_t seed, const Choice& which) {
  Fill(which, [&](const ParameterInfo& info, const at::Tensor& weight) {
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

void Parameters::RoundAgain(const ParameterInfo& info) const {
  const std::shared_ptr<Rounded> rounded = rounded_.lock();
  if (!rounded || !rounded->flat[0].defined() || info.shape.size() == 1) return;
  rounded->flat[0]
      .narrow(0, info.offset - rounded->first[0], info.held.size())
      .copy_(info.In(weights_).view(-1));
}

void Parameters::ReplaceGradients() {
  if (!gradients_.defined()) return;
  gradients_.reset();
  gradients_ = ZerosFor(infos_, weights_.options());
}

}  // namespace muster
