// The backend of the instruction set that is being compiled.
#pragma once

#include "worker/trainer/kernels/cpu/attention_kernels.h"

namespace muster::MUSTER_ISA {

class Kernels final : public CpuBackend {
 public:
  void Multiply(const Product& product) const override { MultiplyOnAllThreads(product); }
  void Best(const BestArgs& args) const override {
    ForRows(args, [&](int64_t row) { BestOfRow(args, row); });
  }
  void Drop(const DropArgs& args) const override {
    ForRows(args, [&](int64_t row) { DropRow(args, row); });
  }
  void Norm(const NormArgs& args, float epsilon, Numbers out_td) const override {
    ForRows(args, [&](int64_t row) { NormRow(args, epsilon, out_td.As<float>(), row); });
  }
  void NormBackward(const NormArgs& args, const NormGradients& gradient) const override {
    ForEach((args.rows + kNormRows - 1) / kNormRows, args.rows * args.width,
            [&](int64_t block) { NormRowsBackward(args, gradient, block); });
  }
  void Gate(const GateArgs& args, Numbers out_tf) const override {
    ForRows(args, [&](int64_t row) { GateRow(args, out_tf.As<float>(), row); });
  }
  void GateBackward(const GateArgs& args, Numbers gradient_tf,
                    Numbers gate_gradient_tf) const override {
    ForRows(args, [&](int64_t row) {
      GateRowBackward(args, gradient_tf.As<float>(), gate_gradient_tf.As<float>(), row);
    });
  }
  void Attend(const AttentionArgs& args) const override {
    ForPairs(args, [&](int64_t pair) { AttendPair(args, pair); });
  }
  int64_t AttentionParts(int64_t /*most_keys*/) const override { return 1; }
  void AttendBackward(const AttentionArgs& args,
                      const AttentionGradients& gradient) const override {
    ForPairs(args, [&](int64_t pair) { AttendPairBackward(args, gradient, pair); });
  }
  void LookUp(const LookupArgs& args) const override {
    ForEach(args.rows, args.rows * args.most_keys * args.heads * args.head_width,
            [&](int64_t row) { LookUpRow(args, row); });
  }
  void Loss(const LossArgs& args) const override {
    ForRows(args, [&](int64_t row) { LossOfRow(args, row); });
  }

 private:
  static void ForRows(const auto& args, const auto& body) {
    ForEach(args.rows, args.rows * args.width, body);
  }
  static void ForPairs(const AttentionArgs& args, const auto& body) {
    ForEach(args.pairs(), args.queries * args.most_keys * args.width() / 8, body);
  }
};

}  // namespace muster::MUSTER_ISA
