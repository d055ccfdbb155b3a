#pragma once

#include "worker/trainer/kernels/cuda/attention_kernels.h"
#include "worker/trainer/kernels/cuda/row_kernels.h"
#include "worker/trainer/kernels/cuda/state_kernels.h"

namespace muster::gpu {

// Launcher::Launch(blocks, kernel) runs kernel(thread) for every thread, after all earlier
// launches.
template <typename Launcher>
class Kernels final : public KernelBackend {
 public:
  void Drop(const DropArgs& args) const override { ForRows(args.rows, DropRow{args}); }
  void Norm(const NormArgs& args, float epsilon, float* out_td) const override {
    ForRows(args.rows, NormRow{args, epsilon, out_td});
  }
  void NormBackward(const NormArgs& args, const NormGradients& gradient) const override {
    ForRows(args.rows, NormRowBackward{args, gradient});
    Launcher::Launch(BlocksFor(args.rows, kNormRows), NormWeightBackward{args, gradient});
  }
  void Gate(const GateArgs& args, float* out_tf) const override {
    ForRows(args.rows, GateRow{args, out_tf});
  }
  void GateBackward(const GateArgs& args, float* gradient_tf,
                    float* gate_gradient_tf) const override {
    ForRows(args.rows, GateRowBackward{args, gradient_tf, gate_gradient_tf});
  }

  void Attend(const AttentionArgs& args, float* out_te) const override {
    Multiply({args, {kQueries, args.query_te}, {kKeys, args.key_te, true}, kWeights, args.weights});
    ForRows(Pairs(args) * args.most_queries, SoftmaxRow{args});
    Multiply({args, {kWeights, args.weights}, {kKeys, args.value_te}, kQueries, out_te, true});
  }

  void AttendBackward(const AttentionArgs& args,
                      const AttentionGradients& gradient) const override {
    const Operand out{kQueries, gradient.out_te};
    Multiply({args, {kWeights, args.weights, true}, out, kKeys, gradient.value_te, true});
    Multiply({args, out, {kKeys, args.value_te, true}, kWeights, gradient.scores});
    ForRows(Pairs(args) * args.most_queries, SoftmaxRowBackward{args, gradient.scores});
    if (gradient.bias_sho != nullptr) Launcher::Launch(Pairs(args), BiasBackward{args, gradient});
    Multiply(
        {args, {kWeights, gradient.scores}, {kKeys, args.key_te}, kQueries, gradient.query_te});
    Multiply({args,
              {kWeights, gradient.scores, true},
              {kQueries, args.query_te},
              kKeys,
              gradient.key_te});
  }

  void LookUp(const LookupArgs& args) const override {
    ForRows(args.rows * args.heads, LookUpHead{args});
  }
  void Loss(const LossArgs& args) const override { Launcher::Launch(args.rows, LossOfRow{args}); }
  void AddRows(const AddRowsArgs& args) const override {
    Launcher::Launch(AddOwnRows::kBlocks, AddOwnRows{args});
  }
  void AdamW(const AdamWArgs& args) const override { ForRows(args.rows, AdamWRow{args}); }
  void Bf16AdamW(const Bf16AdamWArgs& args) const override {
    ForRows(args.rows, Bf16AdamWRow{args});
  }
  void Adafactor(const AdafactorArgs& args) const override {
    ForRows(args.rows, AdafactorRow{args});
  }
  void Squares(const SquaresArgs& args) const override {
    Launcher::Launch(BlocksFor(args.rows, RowSquares::kRows), RowSquares{args});
    if (const ColumnSquares columns{args}; args.of_columns != nullptr)
      Launcher::Launch(BlocksFor(columns.Sums(), kBlockThreads), columns);
  }
  void Checksum(const ChecksumArgs& args) const override {
    Launcher::Launch(BlocksFor(args.size, kChecksumBlock), BlockChecksum{args});
  }

 private:
  static constexpr Operand::Kind kQueries = Operand::kQueries;
  static constexpr Operand::Kind kKeys = Operand::kKeys;
  static constexpr Operand::Kind kWeights = Operand::kWeights;

  static int64_t Pairs(const AttentionArgs& args) { return args.sequences * args.heads; }
  static void Multiply(const PairProduct& product) {
    Launcher::Launch(Pairs(product.args) * product.Tiles(), product);
  }
  template <typename Row>
  static void ForRows(int64_t rows, const Row& row) {
    Launcher::Launch(BlocksFor(rows, kBlockWarps), WarpPerRow<Row>{rows, row});
  }
};

}  // namespace muster::gpu
