#include "tests/gpu/strict/strict_device.h"
#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"

namespace muster::strict {
namespace {

template <typename T>
T* Host(T* pointer) {
  return static_cast<T*>(Reach(pointer));
}

// Each of the overloads below names every pointer of its arguments. One that is left out faults.
template <typename Args, typename... Members>
Args With(Args args, Members... members);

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

GateArgs Host(const GateArgs& args) {
  return With(args, &GateArgs::x_tf, &GateArgs::gate_tf, &GateArgs::dropout);
}

AttentionArgs Host(const AttentionArgs& args) {
  using A = AttentionArgs;
  return With(args, &A::query_offsets, &A::key_offsets, &A::query_te, &A::key_te, &A::value_te,
              &A::bias_ho, &A::dropout, &A::out_te, &A::softmax_th);
}

// The CPU's kernels, which are given only the device's memory.
class StrictKernels final : public KernelBackend {
 public:
  void Drop(const DropArgs& args) const override {
    using A = DropArgs;
    CpuKernels().Drop(With(args, &A::x, &A::residual, &A::out, &A::dropout));
  }
  void Norm(const NormArgs& args, float epsilon, float* out_td) const override {
    CpuKernels().Norm(Host(args), epsilon, Host(out_td));
  }
  void NormBackward(const NormArgs& args, const NormGradients& gradient) const override {
    using G = NormGradients;
    CpuKernels().NormBackward(Host(args), With(gradient, &G::out_td, &G::x_td, &G::weight_partial));
  }
  void Gate(const GateArgs& args, float* out_tf) const override {
    CpuKernels().Gate(Host(args), Host(out_tf));
  }
  void GateBackward(const GateArgs& args, float* gradient_tf,
                    float* gate_gradient_tf) const override {
    CpuKernels().GateBackward(Host(args), Host(gradient_tf), Host(gate_gradient_tf));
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
    CpuKernels().Loss(With(args, &LossArgs::logits_tv, &LossArgs::labels_t, &LossArgs::loss_t));
  }
  void AddRows(const AddRowsArgs& args) const override {
    using A = AddRowsArgs;
    CpuKernels().AddRows(With(args, &A::ids_t, &A::rows_td, &A::table_vd));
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
