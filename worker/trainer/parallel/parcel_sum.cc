#include "worker/trainer/parallel/parcel_sum.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "worker/trainer/kernels/aligned_rows.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/kernels/tokens.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

// The last is for the gradient of the hidden states, to which each block of the head adds a term.
std::vector<float> ScalesFor(const SumScales& scales, size_t parameters, int64_t terms) {
  std::vector<float> chosen;
  for (size_t i = 0; i <= parameters; ++i)
    chosen.push_back(scales.ScaleOf(i, i < parameters ? terms : kVocabularyBlocks));
  return chosen;
}

}  // namespace

ParcelSum::ParcelSum(RankPlace& place, const Model& model, ParcelStep& step,
                     std::span<const Batch> batches, std::span<const int64_t> tokens,
                     SumScales& scales)
    : group_(place.mesh().peers()),
      sharded_(place.coordinate().InLockstep()),
      model_(model),
      step_(step),
      batches_(batches),
      scales_(scales),
      pass_(place.vocabulary_pass()),
      gradients_(parameters_, ScalesFor(scales, parameters_.infos().size(), step.terms)) {
  for (const ParameterInfo& info : parameters_.infos() | std::views::reverse) {
    if (!parameters_.Trains(info)) continue;
    if (!info.IsOfVocabulary()) buckets_.Plan(info.Place(), info.sublayer);
    if (info.group == ParameterGroup::kEmbedding) embedding_ = &info;
    if (info.IsOfVocabulary() && !info.sparse) head_ = &info;
  }
  step_.head_seconds = 0;
  BeginRound();
  if (embedding_ == nullptr) return;
  std::ranges::copy_if(tokens, std::back_inserter(used_),
                       [&](int64_t token) { return embedding_->held.rows.Has(token); });
  used_rows_ = Upload(used_, group_.device()).sub(embedding_->held.rows.begin);
}

void ParcelSum::BeginRound() {
  gradients_.Begin(batches_[round_], step_.rounds[round_].starts);
  pass_ = {step_.rounds[round_].head, &gradients_, parameters_.infos().size(), &step_.head_seconds};
}

Extent ParcelSum::BlocksOf(int rank) const {
  return {pass_.shares.block_cuts[rank], pass_.shares.block_cuts[rank + 1]};
}

void ParcelSum::Advance(int64_t sublayer, bool last_batch) {
  if (last_batch) {
    if (sublayer == model_.AllSublayers().end) SendHeadRows();
    buckets_.SendFrom(sublayer);
  } else if (sublayer == 0) {
    GatherEmbedded();
    ++round_;
    BeginRound();
  }
}

void ParcelSum::SendHeadRows() {
  for (int rank = 0; head_ != nullptr && !sharded_ && rank < group_.size(); ++rank) {
    const at::Tensor rows = blocks_.RowsOf(BlocksOf(rank)).In(head_->In(parameters_.gradients()));
    if (rows.numel() > 0) head_rows_.push_back(group_.StartBroadcast(rows, rank));
  }
}

// Ranks have runs of parcels, so in the order of the ranks the tokens are in the step's order.
void ParcelSum::GatherEmbedded() {
  embedded_.resize(pass_.embedded.size());
  for (size_t stack = 0; stack < embedded_.size(); ++stack) {
    const auto& [own_t, own_td] = pass_.embedded[stack];
    const Group::Counts counts = group_.AllCounts(own_t.size(0));
    const at::Tensor ids = group_.Join(own_t, counts).cpu();
    const at::Tensor gradient_td = group_.Join(own_td, counts);
    std::vector<int64_t> places;
    std::vector<int64_t> slots;
    for (int64_t place = 0; place < ids.numel(); ++place) {
      const auto found = std::ranges::equal_range(used_, ids.const_data_ptr<int64_t>()[place]);
      if (found.empty()) continue;
      places.push_back(place);
      slots.push_back(found.begin() - used_.begin());
    }
    if (!embedded_[stack].defined())
      embedded_[stack] = own_td.new_zeros({std::ssize(used_), own_td.size(1)});
    if (places.empty()) continue;
    AddRows(embedded_[stack], Upload(slots, group_.device()),
            gradient_td.index_select(0, Upload(places, group_.device())));
  }
}

void ParcelSum::Finish() {
  buckets_.SendFrom(-1);
  GatherEmbedded();
  pass_.embedded.clear();
  for (const Group::Transfer& transfer : head_rows_) group_.Finish(transfer);
  for (const at::Tensor& rows : embedded_) {
    if (!used_.empty()) AddRows(embedding_->In(parameters_.gradients()), used_rows_, rows);
  }
  buckets_.Finish();
  gradients_.Finish();
  CheckAndMeasure();
}

std::vector<at::Tensor> ParcelSum::PiecesOfNorm() const {
  std::vector<at::Tensor> pieces;
  const Extent own = BlocksOf(group_.rank());
  for (const ParameterInfo& info : parameters_.infos()) {
    if (!parameters_.Trains(info)) continue;
    at::Tensor gradient = info.In(parameters_.gradients());
    if (!info.IsOfVocabulary()) {
      // In proportion to the blocks, which follow the ranks' speeds.
      pieces.push_back(own.Has(std::ssize(pieces) * 7 % blocks_.count) ? gradient : at::Tensor());
      continue;
    }
    if (info.sparse) gradient = gradient.index_select(0, used_rows_);
    const auto place_of = [&](int64_t token) -> int64_t {
      return info.sparse ? std::ranges::lower_bound(used_, token) - used_.begin()
                         : token - info.held.rows.begin;
    };
    for (int64_t block = 0; block < blocks_.count; ++block) {
      const Extent rows{place_of(blocks_.RowsOf(block).begin), place_of(blocks_.RowsOf(block).end)};
      pieces.push_back(own.Has(block) && rows.size() > 0 ? AlignedRows(rows.In(gradient))
                                                         : at::Tensor());
    }
  }
  return pieces;
}

void ParcelSum::CheckAndMeasure() {
  const TraceSpan span("norm");
  const std::vector<at::Tensor> pieces = PiecesOfNorm();
  std::vector<at::Tensor> own;
  std::ranges::copy_if(pieces, std::back_inserter(own), &at::Tensor::defined);
  const std::vector<double> squares = SquaresOfEach(own);
  std::vector<double> peaks = gradients_.Peaks();
  std::vector<double> row = peaks;
  auto next = squares.begin();
  for (const at::Tensor& piece : pieces) row.push_back(piece.defined() ? *next++ : 0);

  const RankTable table = group_.AllGather(row);
  for (size_t i = peaks.size(); i < row.size(); ++i) squared_norm_ += Total(table, i);
  for (size_t i = 0; i < peaks.size(); ++i) {
    if (!std::isfinite(Total(table, i))) squared_norm_ = NAN;
    for (const std::vector<double>& other : table) peaks[i] = std::max(peaks[i], other[i]);
  }
  if (std::isfinite(squared_norm_)) scales_.Check(peaks);
}

}  // namespace muster
