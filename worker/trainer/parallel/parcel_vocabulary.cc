#include "worker/trainer/parallel/parcel_vocabulary.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/parallel/block_logits.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

class ParcelEmbedding final : public Embedding {
 public:
  ParcelEmbedding(VocabularyPass& pass, Parameters::Handle table_vd,
                  std::unique_ptr<Embedding> plain)
      : pass_(pass), table_vd_(table_vd), plain_(std::move(plain)) {}

  at::Tensor Forward(const at::Tensor& ids_t) const override { return plain_->Forward(ids_t); }
  void Backward(const at::Tensor& ids_t, const at::Tensor& out_gradient_td) const override {
    if (table_vd_.Gradient().defined()) pass_.embedded.emplace_back(ids_t, out_gradient_td);
  }

 private:
  VocabularyPass& pass_;
  Parameters::Handle table_vd_;
  std::unique_ptr<Embedding> plain_;
};

class ParcelHead final : public Head {
 public:
  ParcelHead(const Mesh& mesh, const VocabularyPass& pass, const VocabularyWeights& weights,
             std::unique_ptr<Head> plain)
      : mesh_(mesh),
        pass_(pass),
        weights_(weights),
        plain_(std::move(plain)),
        blocks_(weights.matrix_vd.info().shape[0], /*by_parcel=*/true),
        most_(LogitMaker::TokensInChunk(weights, LogitMaker::kDefaultElements, blocks_.rows)) {}

  // Ranks that hold the whole vocabulary come here each in its own time, and so work alone.
  at::Tensor Losses(const at::Tensor& hidden_td, const at::Tensor& labels_t) override {
    Group& group = mesh_.vocabulary();
    const Group::Counts counts = group.AllCounts(labels_t.size(0));
    const HeadShares shares{counts, counts, blocks_.EvenCuts(group.size())};
    return ForEachChunk(group, shares, hidden_td, labels_t, {}, [](Extent, const BlockLogits&) {});
  }

  Output LossAndGradients(const at::Tensor& hidden_td, const at::Tensor& labels_t,
                          Objective objective, const std::function<void()>& on_gradients) override {
    const TraceSpan span("head");
    Group& group = mesh_.peers();
    const Group::Counts& counts = pass_.shares.labels_of_ranks;
    const int64_t all = std::reduce(counts.begin(), counts.end());
    const at::Tensor sums_td = hidden_td.new_zeros({all, hidden_td.size(1)}, at::kInt);
    const auto sum_of = [&](Extent tokens) {
      return pass_.gradients->SumInto(tokens.In(sums_td), pass_.hidden_scale);
    };
    // Work that is only queued would count as time spent waiting, and hide a slow card.
    Settle(group.device());
    const auto busy_so_far = [&] {
      const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
      return now.count() - group.seconds_waited();
    };
    const double start = busy_so_far();
    Output out;
    const auto backward = [&](Extent tokens, const BlockLogits& logits) {
      // Rows that needn't travel can wait until the layers' gradients are on their way.
      const bool puts_off = tokens.end == all && mesh_.coordinate().InLockstep();
      logits.Backward(sum_of(tokens), !puts_off);
      if (puts_off) out.rest = [logits] { logits.AddMatrixGradient(); };
    };
    out.loss = ForEachChunk(group, pass_.shares, hidden_td, labels_t, objective, backward)
                   .sum(at::kDouble);
    Settle(group.device());
    *pass_.head_seconds += busy_so_far() - start;
    out.hidden_gradient_td = group.Finish(group.StartScatter(sums_td, counts))
                                 .sum(0, /*keepdim=*/false, at::kInt)
                                 .to(at::kFloat)
                                 .mul_(1 / sum_of({}).scale);
    on_gradients();
    return out;
  }

  at::Tensor Logits(const at::Tensor& hidden_td) const override {
    return plain_->Logits(hidden_td);
  }
  Choices Likeliest(const at::Tensor& hidden_td, int64_t count) const override {
    return plain_->Likeliest(hidden_td, count);
  }

 private:
  // Takes all ranks' tokens through this one's blocks, and returns the losses of its own.
  at::Tensor ForEachChunk(Group& group, const HeadShares& shares, const at::Tensor& own_td,
                          const at::Tensor& labels_t, Objective objective,
                          const std::function<void(Extent, const BlockLogits&)>& visit) {
    const Group::Counts& counts = shares.labels_of_ranks;
    const std::vector<int64_t>& cuts = shares.block_cuts;
    TORCH_INTERNAL_ASSERT(counts[group.rank()] == labels_t.size(0));
    const at::Tensor hidden_td = group.Join(own_td, counts);
    const at::Tensor labels = group.Join(labels_t, counts).cpu();
    std::vector<float> losses;
    Extent tokens;
    for (const int64_t size : shares.labels_of_bundles) {
      for (const int64_t end = tokens.end + size; tokens.end < end;) {
        // The first takes the remainder, so that as much as possible can be put off with the last.
        tokens = {tokens.end, tokens.end + (end - tokens.end - 1) % most_ + 1};
        BlockLogits logits(weights_, {cuts[group.rank()], cuts[group.rank() + 1]},
                           tokens.In(hidden_td),
                           std::span(Data<int64_t>(labels) + tokens.begin, tokens.size()),
                           objective, Buffer(own_td));
        for (const double loss : logits.Combine(Gather(group, cuts, logits, tokens.size())))
          losses.push_back(static_cast<float>(std::round(loss * 0x1p24) * 0x1p-24));
        visit(tokens, logits);
      }
    }
    const int64_t first = std::reduce(counts.begin(), counts.begin() + group.rank());
    return Upload(at::tensor(at::ArrayRef(losses).slice(first, labels_t.size(0))), own_td.device());
  }

  static std::string Gather(Group& group, const std::vector<int64_t>& cuts,
                            const BlockLogits& logits, int64_t tokens) {
    Group::Counts sizes;
    for (size_t i = 1; i < cuts.size(); ++i)
      sizes.push_back((cuts[i] - cuts[i - 1]) * tokens * int64_t{sizeof(BlockLogits::Summary)});
    std::string all;
    for (const std::string& part : group.AllGatherBytes(logits.summaries(), sizes)) all += part;
    return all;
  }

  const at::Tensor& Buffer(const at::Tensor& like) {
    const MeshCoordinate& place = mesh_.coordinate();
    const Extent held = blocks_.BlocksOfPart(place.vocabulary_part(), place.vocabulary_parts());
    if (!buffer_.defined())
      buffer_ = like.new_empty({BlockLogits::BufferSize(blocks_, held.size(), most_)});
    return buffer_;
  }

  const Mesh& mesh_;
  const VocabularyPass& pass_;
  VocabularyWeights weights_;
  std::unique_ptr<Head> plain_;
  VocabularyBlocks blocks_;
  int64_t most_;  // Tokens in a chunk.
  at::Tensor buffer_;
};

}  // namespace

Vocabulary MakeParcelVocabulary(const Mesh& mesh, VocabularyPass& pass,
                                const VocabularyWeights& weights, Vocabulary plain) {
  return {std::make_unique<ParcelEmbedding>(pass, weights.table_vd, std::move(plain.embedding)),
          std::make_unique<ParcelHead>(mesh, pass, weights, std::move(plain.head)), plain.size};
}

}  // namespace muster
