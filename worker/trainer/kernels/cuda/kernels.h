#pragma once

#include <algorithm>

#include "worker/trainer/kernels/cuda/attention_kernels.h"
#include "worker/trainer/kernels/cuda/int8_kernels.h"
#include "worker/trainer/kernels/cuda/row_kernels.h"
#include "worker/trainer/kernels/cuda/sparse_kernels.h"
#include "worker/trainer/kernels/cuda/state_kernels.h"
#include "worker/trainer/kernels/cuda/sum_kernels.h"

namespace muster::gpu {

// Launcher::Launch(blocks, kernel) runs kernel(thread) for every thread, after all earlier
// launches.
template <typename Launcher>
class Kernels final : public KernelBackend {
 public:
  void Drop(const DropArgs& args) const override { ForPieces(args, DropPiece{args}); }
  void Norm(const NormArgs& args, float epsilon, Numbers out_td) const override {
    ForRows(args.rows, NormRow{args, epsilon, out_td});
  }
  void NormBackward(const NormArgs& args, const NormGradients& gradient) const override {
    Launcher::Launch(BlocksFor(args.rows, kNormRows), NormRowsBackward{args, gradient});
  }
  void Gate(const GateArgs& args, Numbers out_tf) const override {
    ForPieces(args, GatePiece{args, out_tf});
  }
  void GateBackward(const GateArgs& args, Numbers out_gradient_tf) const override {
    ForPieces(args, GatePieceBackward{args, out_gradient_tf});
  }
  void Rotate(const RotationArgs& args) const override { ForRows(args.rows, RotateRow{args}); }

  void Attend(const AttentionArgs& args) const override {
    const AttendTile kernel{args};
    Launcher::Launch(args.pairs() * kernel.TilesDown(), kernel);
  }
  // Each part costs a copy of the queries' gradient. Eight parts of nine heads occupy all of a
  // P100's 56 multiprocessors.
  int64_t AttentionParts(int64_t most_keys) const override {
    return std::min<int64_t>(BlocksFor(most_keys, int64_t{2} * kTile), 8);
  }
  void AttendBackward(const AttentionArgs& args,
                      const AttentionGradients& gradient) const override {
    ForRows(args.queries * args.heads, BeginAttentionBackward{args, gradient});
    Launcher::Launch(args.pairs() * gradient.parts, AttendPartBackward{args, gradient});
  }

  void LookUp(const LookupArgs& args) const override {
    ForRows(args.rows * args.heads, LookUpHead{args});
  }
  void Loss(const LossArgs& args) const override { Launcher::Launch(args.rows, LossOfRow{args}); }
  void Sift(const SiftArgs& args) const override {
    ForRows(args.rows * args.pieces(), SiftPiece{args});
    ForPieces(SiftArgs{.rows = MaskWords(args.rows), .width = args.width}, SiftBand{args});
  }
  void AddKept(const KeptProduct& args) const override {
    const AddKeptPiece piece{args};
    ForRows(args.slices * args.rows * piece.InRow(), piece);
  }
  void AddRows(const AddRowsArgs& args) const override {
    Launcher::Launch(AddOwnRows::kBlocks, AddOwnRows{args});
  }
  void SumParts(const PartsArgs& args) const override {
    Launcher::Launch(BlocksFor(args.outer * args.inner, kBlockThreads), SumOfParts{args});
  }
  void AddAsIntegers(const IntegerArgs& to, const float* x, int64_t size) const override {
    Launcher::Launch(std::min(BlocksFor(size, kBlockThreads), kPeakSlots),
                     AddToIntegers{to, x, size});
  }
  void AdamW(const AdamWArgs& args) const override { ForPieces(args, AdamWPiece{args}); }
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
  void ToInt8(const Int8Args& args, uint64_t key) const override {
    ForRows(args.blocks, BlockToInt8{args, key});
  }
  void SumInt8(const Int8Args& args, int64_t parts) const override {
    ForRows(args.blocks, BlockSum{args, parts});
  }
  void FromNf4(const Nf4Args& args) const override { ForPieces(args, Nf4Piece{args}); }
  void Checksum(const ChecksumArgs& args) const override {
    Launcher::Launch(BlocksFor(args.size, kChecksumBlock), BlockChecksum{args});
  }

 private:
  template <typename Row>
  static void ForRows(int64_t rows, const Row& row) {
    Launcher::Launch(BlocksFor(rows, kBlockWarps), WarpPerRow<Row>{rows, row});
  }
  template <typename Piece>
  static void ForPieces(const auto& args, const Piece& piece) {
    const WarpPerPiece<Piece> kernel{args.rows, args.width, piece};
    Launcher::Launch(BlocksFor(args.rows * kernel.InRow(), kBlockWarps), kernel);
  }
};

}  // namespace muster::gpu
