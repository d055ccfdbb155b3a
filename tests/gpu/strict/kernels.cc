#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>

#include "tests/gpu/strict/strict_device.h"
#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"

namespace muster::strict {
namespace {

template <typename T>
T* Host(T* pointer) {
  return static_cast<T*>(Reach(pointer));
}

// The CPU's kernels take only fp32, so they get a copy of an array in 16 bits, for as long as this
// lives. It is then rounded back.
class Widened {
 public:
  struct Rows {
    int64_t rows, width, stride;
  };

  Widened(Numbers numbers, int64_t size) : Widened(numbers, Rows{1, size, size}) {}
  // What lies between the rows is neither read nor written.
  Widened(Numbers numbers, const auto& shape) {
    if (!numbers) return;
    const std::array types = {at::kFloat, at::kBFloat16, at::kHalf};
    stored_ = at::from_blob(Reach(numbers.data), {shape.rows, shape.width}, {shape.stride, 1},
                            types.at(static_cast<size_t>(numbers.type)));
    wide_ = numbers.type == Numbers::Type::kFp32
                ? stored_
                : at::empty_strided(stored_.sizes(), stored_.strides()).copy_(stored_);
  }
  Widened(const Widened&) = delete;
  Widened& operator=(const Widened&) = delete;
  ~Widened() {
    if (!wide_.is_same(stored_)) stored_.copy_(wide_);
  }

  Numbers operator*() const { return NumbersOfRows(wide_); }

 private:
  at::Tensor stored_, wide_;
};

// Each of the overloads below names every pointer of its arguments. One that is left out faults.
template <typename Args, typename... Members>
Args With(Args args, Members... members);

HeadRows Host(HeadRows rows) { return {Host(rows.data), rows.stride}; }

DropoutArgs Host(const DropoutArgs& args) {
  using A = DropoutArgs;
  return With(args, &A::keys_s, &A::offsets, &A::sequence_t);
}

template <typename Args, typename... Members>
Args With(Args args, Members... members) {
  ((args.*members = Host(args.*members)), ...);
  return args;
}

NormArgs Host(const NormArgs& args) {
  return With(args, &NormArgs::x_td, &NormArgs::weight_d, &NormArgs::scale_t, &NormArgs::mean_t,
              &NormArgs::bias_d);
}

AttentionArgs Host(const AttentionArgs& args) {
  using A = AttentionArgs;
  return With(args, &A::query_offsets, &A::key_offsets, &A::query_te, &A::key_te, &A::value_te,
              &A::bias_ho, &A::dropout, &A::out_te, &A::softmax_th);
}

void RunGate(void (KernelBackend::*kernel)(const GateArgs&, Numbers) const, const GateArgs& args,
             Numbers other_tf) {
  (CpuKernels().*kernel)({args.rows, args.width, args.activation, *Widened(args.x_tf, args),
                          *Widened(args.gate_tf, args), args.stride, Host(args.dropout)},
                         *Widened(other_tf, args.rows * args.width));
}

// The CPU's kernels, which are given only the device's memory.
class StrictKernels final : public KernelBackend {
 public:
  void Drop(const DropArgs& args) const override {
    const int64_t size = args.rows * args.width;
    const Widened out(args.out, size);  // It may be x, so it is written back last.
    CpuKernels().Drop({args.rows, args.width, *Widened(args.x, size), *Widened(args.residual, size),
                       *out, Host(args.dropout)});
  }
  void Norm(const NormArgs& args, float epsilon, Numbers out_td) const override {
    CpuKernels().Norm(Host(args), epsilon, *Widened(out_td, args.rows * args.width));
  }
  void NormBackward(const NormArgs& args, const NormGradients& gradient) const override {
    using G = NormGradients;
    CpuKernels().NormBackward(Host(args), With(gradient, &G::out_td, &G::x_td, &G::weight_partial));
  }
  void Gate(const GateArgs& args, Numbers out_tf) const override {
    RunGate(&KernelBackend::Gate, args, out_tf);
  }
  void GateBackward(const GateArgs& args, Numbers out_gradient_tf) const override {
    RunGate(&KernelBackend::GateBackward, args, out_gradient_tf);
  }
  void Rotate(const RotationArgs& args) const override {
    const Widened x_te(args.x_te, args);
    RotationArgs own = With(args, &RotationArgs::cosines, &RotationArgs::sines);
    own.x_te = *x_te;
    CpuKernels().Rotate(own);
  }
  void Attend(const AttentionArgs& args) const override { CpuKernels().Attend(Host(args)); }
  int64_t AttentionParts(int64_t most_keys) const override {
    return CpuKernels().AttentionParts(most_keys);
  }
  void AttendBackward(const AttentionArgs& args,
                      const AttentionGradients& gradient) const override {
    using G = AttentionGradients;
    CpuKernels().AttendBackward(Host(args), With(gradient, &G::out_te, &G::query_pte, &G::key_te,
                                                 &G::value_te, &G::bias_psho, &G::mean_th));
  }
  void LookUp(const LookupArgs& args) const override {
    using A = LookupArgs;
    CpuKernels().LookUp(With(args, &A::keys_rn, &A::query_re, &A::key_te, &A::value_te, &A::bias_hn,
                             &A::scores_rhn, &A::out_re));
  }
  void Loss(const LossArgs& args) const override {
    const Widened logits_tv(args.logits_tv, args);
    LossArgs own = With(args, &LossArgs::labels_t, &LossArgs::loss_t);
    own.logits_tv = *logits_tv;
    CpuKernels().Loss(own);
  }
  void Sift(const SiftArgs& args) const override {
    using A = SiftArgs;
    const Widened gradient_tv(args.gradient_tv, args);
    A own = With(args, &A::kept_tw, &A::kept_bv, &A::count_tp, &A::dropped_tp, &A::dropped_bv);
    own.gradient_tv = *gradient_tv;
    CpuKernels().Sift(own);
  }
  void AddKept(const KeptProduct& args) const override {
    using A = KeptProduct;
    const Widened sparse(args.sparse, args.PlaceOf(args.rows - 1, args.columns - 1) + 1);
    const Widened dense_cd(args.dense_cd, args.columns * args.width);
    const Widened out_srd(args.out_srd, args.slices * args.rows * args.width);
    A own = With(args, &A::kept, &A::factors_r, &A::rest_2d);
    own.sparse = *sparse;
    own.dense_cd = *dense_cd;
    own.out_srd = *out_srd;
    CpuKernels().AddKept(own);
  }
  void FromNf4(const Nf4Args& args) const override {
    CpuKernels().FromNf4({args.rows, args.width, Host(args.codes), Host(args.scales),
                          *Widened(args.out, args.rows * args.width)});
  }
  void AddRows(const AddRowsArgs& args) const override {
    using A = AddRowsArgs;
    CpuKernels().AddRows(With(args, &A::ids_t, &A::rows_td, &A::table_vd));
  }
  void SumParts(const PartsArgs& args) const override {
    CpuKernels().SumParts(With(args, &PartsArgs::x, &PartsArgs::out));
  }
  void AddAsIntegers(const IntegerArgs& to, const float* x, int64_t size) const override {
    CpuKernels().AddAsIntegers(With(to, &IntegerArgs::sums, &IntegerArgs::peaks), Host(x), size);
  }
  void AdamW(const AdamWArgs& args) const override {
    using A = AdamWArgs;
    CpuKernels().AdamW(With(args, &A::live, &A::weight, &A::gradient, &A::mean, &A::mean_square));
  }
  void Bf16AdamW(const Bf16AdamWArgs& args) const override {
    using A = Bf16AdamWArgs;
    CpuKernels().Bf16AdamW(With(args, &A::live, &A::weight, &A::gradient, &A::mean, &A::mean_square,
                                &A::carry, &A::counts));
  }
  void Adafactor(const AdafactorArgs& args) const override {
    using A = AdafactorArgs;
    CpuKernels().Adafactor(
        With(args, &A::weight, &A::gradient, &A::column_factors, &A::row_factors));
  }
  void Squares(const SquaresArgs& args) const override {
    using A = SquaresArgs;
    CpuKernels().Squares(
        With(args, &A::gradient, &A::column_factors, &A::row_factors, &A::of_rows, &A::of_columns));
  }
  void ToInt8(const Int8Args& args, uint64_t key) const override {
    CpuKernels().ToInt8(With(args, &Int8Args::x, &Int8Args::int8), key);
  }
  void SumInt8(const Int8Args& args, int64_t parts) const override {
    CpuKernels().SumInt8(With(args, &Int8Args::x, &Int8Args::int8), parts);
  }
  void Checksum(const ChecksumArgs& args) const override {
    CpuKernels().Checksum(With(args, &ChecksumArgs::bits, &ChecksumArgs::sums));
  }
};

}  // namespace

const KernelBackend& Kernels() {
  static const StrictKernels kKernels;
  return kKernels;
}

}  // namespace muster::strict
