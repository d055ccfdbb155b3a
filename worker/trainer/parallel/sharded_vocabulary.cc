#include "worker/trainer/parallel/sharded_vocabulary.h"

#include <ATen/ops/addcmul.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trace.h"

namespace muster {
namespace {

// A replica's tensor ranks all have the same tokens. Each sees to a part of them, and then they
// compare.
at::Tensor OwnTokens(const Mesh& mesh, const at::Tensor& x_t) {
  return Extent{0, x_t.size(0)}.Part(mesh.tensor().rank(), mesh.tensor().size()).In(x_t);
}

at::Tensor AllTokens(const Mesh& mesh, const at::Tensor& own_t, int64_t tokens) {
  return mesh.tensor().Join(own_t, mesh.tensor().EvenCounts(tokens));
}

class ShardedEmbedding final : public Embedding {
 public:
  ShardedEmbedding(const Mesh& mesh, Parameters::Handle table_vd, VocabularyBlocks blocks)
      : mesh_(mesh), table_vd_(table_vd), blocks_(blocks) {}

  at::Tensor Forward(const at::Tensor& ids_t) const override {
    const Requests requests = Ask(OwnTokens(mesh_, ids_t));
    const at::Tensor found_td = mesh_.vocabulary().Exchange(
        table_vd_.Weight().index_select(0, requests.rows).to(at::kFloat), requests.received,
        requests.sent);
    return AllTokens(mesh_, at::empty_like(found_td).index_copy_(0, requests.order, found_td),
                     ids_t.size(0));
  }

  void Backward(const at::Tensor& ids_t, const at::Tensor& out_gradient_td) const override {
    const at::Tensor gradient_vd = table_vd_.Gradient();
    if (!gradient_vd.defined()) return;
    const Requests requests = Ask(OwnTokens(mesh_, ids_t));
    const at::Tensor rows_td = mesh_.vocabulary().Exchange(
        OwnTokens(mesh_, out_gradient_td).index_select(0, requests.order), requests.sent,
        requests.received);
    if (rows_td.numel() > 0) AddRows(gradient_vd, requests.rows, rows_td);
  }

 private:
  struct Requests {
    at::Tensor order;  // This rank's tokens, by the rank that has their rows.
    Group::Counts sent;
    Group::Counts received;
    at::Tensor rows;  // Of this rank's table, that the others want.
  };

  Requests Ask(const at::Tensor& ids_t) const {
    Group& group = mesh_.vocabulary();
    const auto [sorted, order] = ids_t.cpu().sort(/*stable=*/true, 0, /*descending=*/false);
    const std::span ids(sorted.const_data_ptr<int64_t>(), sorted.numel());
    Requests requests{.order = Upload(order, ids_t.device())};
    for (int rank = 0; rank < group.size(); ++rank) {
      const Extent rows = blocks_.RowsOfPart(rank, group.size());
      requests.sent.push_back(std::ranges::lower_bound(ids, rows.end) -
                              std::ranges::lower_bound(ids, rows.begin));
    }
    for (const auto& row : group.AllGather({requests.sent.begin(), requests.sent.end()}))
      requests.received.push_back(static_cast<int64_t>(row[group.rank()]));
    requests.rows = group.Exchange(Upload(sorted, ids_t.device()), requests.sent, requests.received)
                        .sub(table_vd_.info().held.rows.begin);
    return requests;
  }

  const Mesh& mesh_;
  Parameters::Handle table_vd_;
  VocabularyBlocks blocks_;
};

// Every rank gets every token's hidden state, and finds its own part of the logits.
class ShardedHead final : public Head {
 public:
  ShardedHead(const Mesh& mesh, LogitMaker logits, VocabularyBlocks blocks)
      : mesh_(mesh), logits_(std::move(logits)), blocks_(blocks) {}

  at::Tensor Losses(const at::Tensor& hidden_td, const at::Tensor& labels_t) override {
    const Pooled all = Pool(hidden_td);
    return WithLosses(all, labels_t, {}, [&](const LogitMaker::Visit& visit) {
      logits_.ForEachChunk(all.hidden_td, visit);
    });
  }

  Output LossAndGradients(const at::Tensor& hidden_td, const at::Tensor& labels_t,
                          Objective objective, const std::function<void()>& on_gradients) override {
    const TraceSpan span("head");
    const Pooled all = Pool(hidden_td);
    at::Tensor partial_td;
    std::function<void()> rest;
    const at::Tensor losses_t =
        WithLosses(all, labels_t, objective, [&](const LogitMaker::Visit& visit) {
          // In lockstep no other rank has these rows, so their gradient needn't travel.
          partial_td = mesh_.coordinate().InLockstep()
                           ? logits_.WithBackwardPutOff(all.hidden_td, objective, visit, rest)
                           : logits_.WithBackward(all.hidden_td, objective, visit, [] {});
        });
    on_gradients();
    return {losses_t.sum(at::kDouble),
            AllTokens(mesh_, Return(all, partial_td).sum(0), hidden_td.size(0)), rest};
  }

  at::Tensor Logits(const at::Tensor& hidden_td) const override {
    const Pooled all = Pool(hidden_td);
    Group::Counts widths(mesh_.vocabulary().size());
    for (int rank = 0; rank < mesh_.vocabulary().size(); ++rank)
      widths[rank] = blocks_.RowsOfPart(rank, mesh_.vocabulary().size()).size();
    const at::Tensor logits_tv = Padded(logits_.Whole(all.hidden_td), std::ranges::max(widths), 0);
    std::vector<at::Tensor> parts = Return(all, logits_tv).unbind();
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = parts[i].narrow(1, 0, widths[i]);
    return AllTokens(mesh_, at::cat(parts, 1), hidden_td.size(0));
  }

  // The best of all are among each rank's best.
  Choices Likeliest(const at::Tensor& hidden_td, int64_t count) const override {
    const Pooled all = Pool(hidden_td);
    const at::Tensor logits_tv = logits_.Whole(all.hidden_td);
    const Choices own = LikeliestTokens(logits_tv, std::min(count, logits_tv.size(1)));
    const at::Tensor tokens = own.tokens.to(hidden_td.device());
    const at::Tensor best = logits_tv.gather(1, tokens).to(at::kDouble);
    const at::Tensor log_sums =
        best.narrow(1, 0, 1).sub(own.log_probabilities.narrow(1, 0, 1).to(best.device()));
    const at::Tensor offers = Return(
        all, at::cat({Padded(best, count, -HUGE_VAL),
                      Padded(tokens.add(logits_.matrix_vd().info().held.rows.begin).to(at::kDouble),
                             count, 0),
                      log_sums},
                     1));
    // As [tokens, ranks, what each offers].
    const at::Tensor table = AllTokens(mesh_, offers.transpose(0, 1), hidden_td.size(0)).cpu();
    const auto [scores, places] =
        table.narrow(2, 0, count).flatten(1).sort(/*stable=*/true, 1, /*descending=*/true);
    return {scores.narrow(1, 0, count)
                .sub(table.select(2, 2 * count).logsumexp(1, true))
                .to(at::kFloat),
            table.narrow(2, count, count)
                .flatten(1)
                .gather(1, places.narrow(1, 0, count))
                .to(at::kLong)};
  }

 private:
  struct Pooled {
    Group::Counts counts;  // Of each rank's tokens.
    at::Tensor hidden_td;
  };

  static at::Tensor Padded(const at::Tensor& x, int64_t columns, double filler) {
    if (x.size(1) == columns) return x;
    return at::cat({x, x.new_full({x.size(0), columns - x.size(1)}, filler)}, 1);
  }

  Pooled Pool(const at::Tensor& hidden_td) const {
    const at::Tensor own_td = OwnTokens(mesh_, hidden_td);
    const Group::Counts counts = mesh_.vocabulary().AllCounts(own_td.size(0));
    return {counts, mesh_.vocabulary().Join(own_td, counts)};
  }

  // What each rank found for this one's tokens, as [ranks, tokens, …].
  at::Tensor Return(const Pooled& all, const at::Tensor& found_t) const {
    return mesh_.vocabulary().Finish(mesh_.vocabulary().StartScatter(found_t, all.counts));
  }

  // `run` takes the chunks of logits to a visitor. Returns the losses of `labels_t`.
  at::Tensor WithLosses(const Pooled& all, const at::Tensor& labels_t, Objective objective,
                        const std::function<void(const LogitMaker::Visit&)>& run) const {
    Group& group = mesh_.vocabulary();
    const at::Tensor all_labels_t = group.Join(OwnTokens(mesh_, labels_t), all.counts);
    const at::Tensor losses_t = all.hidden_td.new_empty({all_labels_t.size(0)});
    run([&](Extent tokens, const at::Tensor& logits_tv) {
      tokens.In(losses_t).copy_(CrossEntropyOfPart(logits_tv, tokens.In(all_labels_t), objective));
    });
    const auto replica = all.counts.begin() + (group.rank() - mesh_.tensor().rank());
    return losses_t.narrow(0, std::accumulate(all.counts.begin(), replica, int64_t{0}),
                           labels_t.size(0));
  }

  // As CrossEntropy. The softmax of this rank's logits is off by one factor a token.
  at::Tensor CrossEntropyOfPart(const at::Tensor& logits_tv, const at::Tensor& labels_t,
                                Objective objective) const {
    const double scale = objective.scale;
    const double smoothing = objective.smoothing;
    Group& group = mesh_.vocabulary();
    const int64_t tokens = logits_tv.size(0);
    const int64_t width = logits_tv.size(1);
    const at::Tensor relative_t = labels_t.sub(logits_.matrix_vd().info().held.rows.begin);
    // Where the label is another rank's, any column stands in for it.
    const at::Tensor column_t = relative_t.clamp(0, width - 1);
    const at::Tensor is_label_t = column_t.eq(relative_t);
    const at::Tensor place_t =
        at::arange(0, tokens * width, width, labels_t.options()).add_(column_t);
    const at::Tensor logit_t = logits_tv.view(-1).index_select(0, place_t).to(at::kDouble);
    const at::Tensor own_log_sum_t = logit_t.add(CrossEntropy(logits_tv, column_t, scale));

    const at::Tensor of_ranks =
        group.Join(at::stack({own_log_sum_t, logit_t.mul(is_label_t)}).unsqueeze(0),
                   Group::Counts(group.size(), 1));
    const at::Tensor log_sum_t = of_ranks.select(1, 0).logsumexp(0);
    if (scale != 0) {
      const double spread = smoothing / static_cast<double>(logits_.matrix_vd().info().shape[0]);
      const at::Tensor factor_t1 = own_log_sum_t.sub(log_sum_t).exp_().to(at::kFloat).unsqueeze(1);
      if (at::Tensor gradient_tv = logits_tv; smoothing == 0) {
        gradient_tv.mul_(factor_t1);
      } else {
        at::addcmul_out(gradient_tv, factor_t1.new_full({1, 1}, -spread * scale), logits_tv,
                        factor_t1);
      }
      const at::Tensor gradient_t = logit_t.sub(log_sum_t)
                                        .exp_()
                                        .sub_(is_label_t.to(at::kDouble), 1 - smoothing)
                                        .sub_(spread);
      logits_tv.view(-1).index_copy_(0, place_t, gradient_t.mul_(scale).to(at::kFloat));
    }
    return log_sum_t.sub(of_ranks.select(1, 1).sum(0));
  }

  const Mesh& mesh_;
  LogitMaker logits_;
  VocabularyBlocks blocks_;
};

}  // namespace

Vocabulary MakeShardedVocabulary(const Mesh& mesh, const VocabularyWeights& weights,
                                 VocabularyBlocks blocks, Precision precision,
                                 int64_t logits_at_once) {
  const int64_t size = weights.table_vd.info().shape[0];
  const int parts = mesh.coordinate().vocabulary_parts();
  // By the largest part, so that every rank takes the same chunks.
  const LogitMaker logits(weights, precision, logits_at_once, (size + parts - 1) / parts);
  return {std::make_unique<ShardedEmbedding>(mesh, weights.table_vd, blocks),
          std::make_unique<ShardedHead>(mesh, logits, blocks), size};
}

}  // namespace muster
