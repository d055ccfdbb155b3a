#include "worker/trainer/eval/token_choice.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/hash.h"
#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

int64_t Sample(const at::Tensor& logits_v, const SearchOptions& options, uint64_t key) {
  at::Tensor scores = logits_v;
  at::Tensor tokens;
  if (options.top_k > 0 || options.top_p < 1)
    std::tie(scores, tokens) =
        scores.topk(options.top_k > 0 ? std::min(options.top_k, scores.numel()) : scores.numel());
  const at::Tensor cumulative =
      scores.cpu().to(at::kDouble).div_(options.temperature).softmax(0).cumsum(0);
  std::span<const double> sums(cumulative.const_data_ptr<double>(), cumulative.numel());
  const auto reaching = [&](double mass) {
    return std::min(std::ranges::lower_bound(sums, mass) - sums.begin(), std::ssize(sums) - 1);
  };
  if (options.top_p < 1) sums = sums.first(reaching(options.top_p) + 1);
  const int64_t place = reaching(static_cast<double>((key >> 11) + 1) * 0x1p-53 * sums.back());
  return tokens.defined() ? tokens[place].item<int64_t>() : place;
}

// It depends on no row, since ranks that share the head must all take the same path.
bool ChangesScores(const SearchOptions& options, int64_t position) {
  return options.repetition_penalty != 1 || options.no_repeat_ngram_size > 0 ||
         !options.banned_tokens.empty() || position < options.min_tokens;
}

Tokens BannedAfter(const Tokens& text, int64_t position, const SearchOptions& options) {
  Tokens banned = options.banned_tokens;
  if (position < options.min_tokens)
    banned.insert(banned.end(), options.end_tokens.begin(), options.end_tokens.end());
  const int64_t before = options.no_repeat_ngram_size - 1;
  for (int64_t last = before; before >= 0 && last < std::ssize(text); ++last) {
    if (std::equal(text.end() - before, text.end(), text.begin() + last - before))
      banned.push_back(text[last]);
  }
  return banned;
}

void ChangeScores(const at::Tensor& scores_rv, std::span<const RowHistory> rows, int64_t position,
                  const SearchOptions& options) {
  std::vector<int64_t> seen;
  std::vector<int64_t> banned;
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    Tokens text(rows[row].given.begin(), rows[row].given.end());
    text.insert(text.end(), rows[row].written.begin(), rows[row].written.end());
    for (const int32_t token : std::set(text.begin(), text.end()))
      seen.push_back(row * scores_rv.size(1) + token);
    for (const int32_t token : BannedAfter(text, position, options))
      banned.push_back(row * scores_rv.size(1) + token);
  }
  const at::Tensor scores = scores_rv.view(-1);
  if (const double penalty = options.repetition_penalty; penalty != 1) {
    const at::Tensor places = Upload(seen, scores.device());
    const at::Tensor old = scores.index_select(0, places);
    scores.index_copy_(0, places, old.mul(penalty).where(old.lt(0), old.div(penalty)));
  }
  if (!banned.empty()) scores.index_fill_(0, Upload(banned, scores.device()), -INFINITY);
}

Choices ChooseAtHead(const Head& head, const at::Tensor& hidden_rd,
                     std::span<const RowHistory> rows, int64_t position, int64_t count,
                     const SearchOptions& options) {
  if (options.temperature == 0 && !ChangesScores(options, position))
    return head.Likeliest(hidden_rd, count);
  // As in Transformers, beam search changes log-probabilities, and the others change logits.
  at::Tensor scores_rv = head.Logits(hidden_rd).contiguous();
  if (options.beams > 1) scores_rv = scores_rv.log_softmax(1);
  if (ChangesScores(options, position)) ChangeScores(scores_rv, rows, position, options);
  if (options.temperature == 0) {
    const auto [scores, tokens] =
        (options.renormalizes ? scores_rv.log_softmax(1) : scores_rv).topk(count);
    return {scores.cpu(), tokens.cpu()};
  }
  Choices choices{at::zeros({std::ssize(rows), 1}), at::zeros({std::ssize(rows), 1}, at::kLong)};
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    choices.tokens.data_ptr<int64_t>()[row] = Sample(
        scores_rv[row], options, HashWords({rows[row].key, static_cast<uint64_t>(position)}));
  }
  return choices;
}

}  // namespace

Choices ChooseTokens(const Model& model, const at::Tensor& hidden_rd,
                     std::span<const RowHistory> rows, int64_t position,
                     const SearchOptions& options) {
  // Enough go on even if every beam's best choices are to end.
  const int64_t for_each_beam = 1 + std::ssize(options.end_tokens);
  const int64_t count =
      options.beams > 1 ? std::min(for_each_beam * options.beams, model.vocabulary.size) : 1;
  const Choices choices =
      model.HasHead()
          ? ChooseAtHead(*model.vocabulary.head, hidden_rd, rows, position, count, options)
          : Choices{at::zeros({std::ssize(rows), count}),
                    at::zeros({std::ssize(rows), count}, at::kLong)};
  return {model.route->FromHead(choices.log_probabilities), model.route->FromHead(choices.tokens)};
}

}  // namespace muster
