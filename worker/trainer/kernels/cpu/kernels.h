// The backend of the instruction set that is being compiled.
#pragma once

#include "worker/trainer/kernels/cpu/attention_kernels.h"
#include "worker/trainer/kernels/cpu/int8_multiply.h"
#include "worker/trainer/kernels/cpu/sparse_kernels.h"

namespace muster::MUSTER_ISA {

class Kernels final : public CpuBackend {
 public:
  explicit Kernels(Extensions extensions = {}) : extensions_(extensions) {}

  void Multiply(const Product& product, Numbers c, bool rounds) const override {
    if (!rounds) return MultiplyOnAllThreads<Singles<false>>(product, c);
    if (extensions_.bf16) return MultiplyOnAllThreads<Bf16Pairs>(product, c);
    MultiplyOnAllThreads<Singles<true>>(product, c);
  }
  void Quantize(const QuantizeArgs& args) const override {
    ForRows(args, [&](int64_t row) { QuantizeRow(args, row); });
  }
  void Multiply(const Int8Product& product) const override {
    if (extensions_.vnni) return MultiplyInt8<Vnni>(product);
    MultiplyInt8<Widening>(product);
  }
  void Best(const BestArgs& args) const override {
    ForRows(args, [&](int64_t row) { BestOfRow(args, row); });
  }
  void Cap(float* x, int64_t size, float cap) const override {
    ForPieces(size, [&](int64_t first, int64_t count) { CapScores(x + first, count, cap); });
  }
  void AddAsIntegers(const IntegerArgs& to, const float* x, int64_t size) const override {
    ForPieces(size, [&](int64_t first, int64_t count) {
      Peaks peaks{};
      AddToIntegers(reinterpret_cast<float*>(to.sums) + first, x + first, count, to.scale, peaks);
      RaisePeak(to.peaks, peaks);
    });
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
  void GateBackward(const GateArgs& args, Numbers out_gradient_tf) const override {
    ForRows(args, [&](int64_t row) { GateRowBackward(args, out_gradient_tf.As<float>(), row); });
  }
  void Attend(const AttentionArgs& args) const override {
    ForPairs(args, [&](int64_t pair) { AttendPair(AsAble(args), pair); });
  }
  int64_t AttentionParts(int64_t /*most_keys*/) const override { return 1; }
  void AttendBackward(const AttentionArgs& args,
                      const AttentionGradients& gradient) const override {
    ForPairs(args, [&](int64_t pair) { AttendPairBackward(AsAble(args), gradient, pair); });
  }
  void LookUp(const LookupArgs& args) const override {
    // Beams are neighbours, and share most of their keys, so each head takes its rows in order.
    ForEach(args.heads * args.rows, args.rows * args.most_keys * args.heads * args.head_width,
            [&](int64_t i) { LookUpHead(args, i % args.rows, i / args.rows); });
  }
  void Loss(const LossArgs& args) const override {
    ForRows(args, [&](int64_t row) { LossOfRow(args, row); });
  }
  void Sift(const SiftArgs& args) const override {
    ForEach(MaskWords(args.rows) * args.pieces(), args.rows * args.width,
            [&](int64_t i) { SiftTile(args, i / args.pieces(), i % args.pieces()); });
  }
  // Neighbouring rows share cache lines, so a thread takes many at once.
  void AddKept(const KeptProduct& args) const override {
    WithType(args.dense_cd, [&](const auto* dense) {
      WithType(args.out_srd, [&](auto* out) {
        ForEach(args.slices * args.rows, args.rows * args.columns / 8,
                [&](int64_t i) { AddKeptRow(args, i / args.rows, i % args.rows, dense, out); });
      });
    });
  }

 private:
  AttentionArgs AsAble(AttentionArgs args) const {
    args.may_round &= extensions_.bf16;
    return args;
  }
  static void ForRows(const auto& args, const auto& body) {
    ForEach(args.rows, args.rows * args.width, body);
  }
  static void ForPieces(int64_t size, const auto& body) {
    ForEach((size + kPiece - 1) / kPiece, size,
            [&](int64_t i) { body(i * kPiece, std::min(kPiece, size - i * kPiece)); });
  }
  static void ForPairs(const AttentionArgs& args, const auto& body) {
    ForEach(args.pairs(), args.queries * args.most_keys * args.width() / 8, body);
  }

  Extensions extensions_;
};

}  // namespace muster::MUSTER_ISA
