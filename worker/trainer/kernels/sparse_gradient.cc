#include "worker/trainer/kernels/sparse_gradient.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <cfloat>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

uint32_t* BitsIn(const at::Tensor& mask) {
  return reinterpret_cast<uint32_t*>(Data<int32_t>(mask));
}

// The entries of `sparse_rc` that `kept_rw` marks. Both may have any strides.
KeptProduct ProductOf(const at::Tensor& sparse_rc, const at::Tensor& kept_rw,
                      const at::Tensor& dense_cd, const at::Tensor& out_srd) {
  return {.rows = sparse_rc.size(0),
          .columns = sparse_rc.size(1),
          .width = dense_cd.size(1),
          .slices = out_srd.size(0),
          .sparse = NumbersAt(sparse_rc),
          .row_stride = sparse_rc.stride(0),
          .column_stride = sparse_rc.stride(1),
          .kept = reinterpret_cast<const uint32_t*>(kept_rw.const_data_ptr<int32_t>()),
          .kept_row_stride = kept_rw.stride(0),
          .kept_word_stride = kept_rw.stride(1),
          .dense_cd = NumbersAt(dense_cd),
          .out_srd = NumbersAt(out_srd)};
}

// Enough slices of a long sum to keep a GPU busy, and on a CPU to keep a slice's rows in the cache.
at::Tensor ZeroSlices(int64_t rows, const at::Tensor& dense_cd) {
  const int64_t wanted = dense_cd.is_cpu() ? 32 : std::max<int64_t>(8192 / rows, 16);
  const int64_t slices = std::clamp<int64_t>(dense_cd.size(0) / 128, 1, wanted);
  return dense_cd.new_zeros({slices, rows, dense_cd.size(1)}, at::kFloat);
}

}  // namespace

SparseGradient::SparseGradient(const at::Tensor& gradient_tv, double scale, double spread)
    : gradient_tv_(gradient_tv), spread_(static_cast<float>(spread)) {
  const TraceSpan span("sift");
  SiftArgs args{.rows = gradient_tv.size(0),
                .width = gradient_tv.size(1),
                .stride = gradient_tv.stride(0),
                .gradient_tv = NumbersOfRows(gradient_tv),
                .shift = spread_,
                // Rounding to 16 bits can take a tiny probability this far below zero.
                .least = -spread_ / 128,
                .most = static_cast<float>(scale * kThreshold)};
  kept_tw_ = gradient_tv.new_empty({args.rows, MaskWords(args.width)}, at::kInt);
  kept_bv_ = gradient_tv.new_empty({MaskWords(args.rows), args.width}, at::kInt);
  count_tp_ = gradient_tv.new_empty({args.rows, args.pieces()}, at::kInt);
  const at::Tensor dropped_tp = gradient_tv.new_empty(count_tp_.sizes(), at::kFloat);
  const at::Tensor dropped_bv = gradient_tv.new_empty(kept_bv_.sizes(), at::kFloat);
  args.kept_tw = BitsIn(kept_tw_);
  args.kept_bv = BitsIn(kept_bv_);
  args.count_tp = Data<int32_t>(count_tp_);
  args.dropped_tp = Data(dropped_tp);
  args.dropped_bv = Data(dropped_bv);
  KernelsFor(gradient_tv).Sift(args);
  dropped_t_ = dropped_tp.sum(1);
  dropped_v_ = dropped_bv.sum(0);
}

double SparseGradient::BreakEven(at::Device device, Precision precision) {
  const bool in_fp32 = precision == Precision::kFp32;
  if (device.is_cpu()) return precision == Precision::kBf16 ? 0.06 : 0.1;
  return in_fp32 ? 0.05 : 0.005;
}

int64_t SparseGradient::CountKept() const { return count_tp_.sum().item<int64_t>(); }

at::Tensor SparseGradient::RestOf(const at::Tensor& dropped_c, const at::Tensor& dense_cd) const {
  const at::Tensor total = dropped_t_.sum().clamp_min_(FLT_MIN);
  const int64_t rows = spread_ == 0 ? 1 : 2;
  const at::Tensor weights_rc =
      at::stack({dropped_c.div(total), dropped_c.new_full(dropped_c.sizes(), -spread_)});
  // A general product would be slow with so few rows, so this is the sparse one with all kept.
  const at::Tensor all = kept_tw_.new_full({1, 1}, -1).expand({2, 2});
  const at::Tensor parts_srd = ZeroSlices(rows, dense_cd);
  KernelsFor(dense_cd).AddKept(ProductOf(weights_rc.narrow(0, 0, rows), all, dense_cd, parts_srd));
  at::Tensor rest_2d = parts_srd.new_zeros({2, dense_cd.size(1)});
  rest_2d.narrow(0, 0, rows).copy_(parts_srd.sum(0));
  return rest_2d;
}

at::Tensor SparseGradient::Times(const at::Tensor& matrix_vd) const {
  const TraceSpan span("sparse product");
  const at::Tensor rest_2d = RestOf(dropped_v_, matrix_vd);
  const at::Tensor parts_std = ZeroSlices(gradient_tv_.size(0), matrix_vd);
  KeptProduct product = ProductOf(gradient_tv_, kept_tw_, matrix_vd, parts_std);
  product.shift = spread_;
  product.factors_r = Data(dropped_t_);
  product.rest_2d = Data(rest_2d);
  KernelsFor(matrix_vd).AddKept(product);
  return parts_std.sum(0);
}

void SparseGradient::AddTransposedTimes(const at::Tensor& sum_vd,
                                        const at::Tensor& hidden_td) const {
  const TraceSpan span("sparse product");
  const at::Tensor rest_2d = RestOf(dropped_t_, hidden_td);
  KeptProduct product = ProductOf(gradient_tv_.t(), kept_bv_.t(), hidden_td, sum_vd.unsqueeze(0));
  product.shift = spread_;
  product.factors_r = Data(dropped_v_);
  product.rest_2d = Data(rest_2d);
  KernelsFor(sum_vd).AddKept(product);
}

}  // namespace muster
