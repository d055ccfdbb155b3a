// Stand-ins for the operators that LibTorch has for CUDA alone.

#include <ATen/ATen.h>
#include <torch/library.h>

#include "tests/gpu/strict/strict_device.h"
#include "worker/trainer/kernels/attention.h"

namespace muster::strict {
namespace {

using OptionalInt = std::optional<int64_t>;
using OptionalTensor = std::optional<at::Tensor>;

at::Tensor& AddProductInto(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& b,
                           at::ScalarType type, const at::Scalar& beta, const at::Scalar& alpha,
                           at::Tensor& out) {
  TORCH_CHECK(a.element_size() == 2 && a.dtype() == b.dtype() && out.scalar_type() == type);
  return at::addmm_out(out, sum, a.to(type), b.to(type), beta, alpha);
}

at::Tensor& ProductInto(const at::Tensor& a, const at::Tensor& b, at::ScalarType type,
                        at::Tensor& out) {
  return AddProductInto(out, a, b, type, /*beta=*/0, /*alpha=*/1, out);
}

// FlashAttention's arguments, for our own kernel.
struct Flash {
  Flash(const std::array<at::Tensor, 3>& in, const at::Tensor& query_offsets,
        const at::Tensor& key_offsets, bool causal, OptionalInt keys_before)
      : queries(PackingOf(query_offsets)),
        keys(PackingOf(key_offsets)),
        attention{.queries = queries,
                  .keys = keys,
                  .heads = in[0].size(1),
                  .causal = causal,
                  .window = keys_before ? *keys_before + 1 : INT64_MAX,
                  .in = {Wide(in[0]), Wide(in[1]), Wide(in[2])}} {}

  static Packing PackingOf(const at::Tensor& offsets) {
    const at::Tensor on_host = OnHost(offsets);
    const auto* first = on_host.data_ptr<int32_t>();
    return {{first, first + offsets.numel()}, offsets.device()};
  }
  static at::Tensor Wide(const at::Tensor& x) {
    TORCH_CHECK(x.scalar_type() == at::kBFloat16 && x.size(2) % 8 == 0);
    return x.to(at::kFloat).flatten(1);
  }
  static at::Tensor Like(const at::Tensor& other, const at::Tensor& x) {
    return x.to(at::kBFloat16).view_as(other);
  }

  Packing queries, keys;
  PackedAttention attention;
};

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> FlashForward(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const OptionalTensor& query_offsets, const OptionalTensor& key_offsets, int64_t, int64_t,
    double dropout, bool causal, bool, std::optional<double> scale, OptionalInt keys_before,
    OptionalInt, const OptionalTensor&, const OptionalTensor&) {
  TORCH_CHECK(dropout == 0 && scale == 1);
  const Flash flash({query, key, value}, query_offsets.value_or(at::Tensor()),
                    key_offsets.value_or(at::Tensor()), causal, keys_before);
  const PackedAttention::Output out = flash.attention.Forward();
  return {Flash::Like(query, out.mixed_te), out.softmax, {}, {}, {}};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> FlashBackward(
    const at::Tensor& gradient, const at::Tensor& query, const at::Tensor& key,
    const at::Tensor& value, const at::Tensor& out, const at::Tensor& softmax,
    const at::Tensor& query_offsets, const at::Tensor& key_offsets, int64_t, int64_t, double,
    bool causal, const at::Tensor&, const at::Tensor&, std::optional<double>,
    OptionalInt keys_before, OptionalInt) {
  const Flash flash({query, key, value}, query_offsets, key_offsets, causal, keys_before);
  const QueryKeyValue found =
      flash.attention.Backward({Flash::Wide(out), softmax}, Flash::Wide(gradient), {});
  return {Flash::Like(query, found.query_te), Flash::Like(key, found.key_te),
          Flash::Like(value, found.value_te)};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("mm.dtype_out", ProductInto);
  library.impl("addmm.dtype_out", AddProductInto);
  library.impl("_flash_attention_forward", FlashForward);
  library.impl("_flash_attention_backward", FlashBackward);
}

}  // namespace muster::strict
