#include "worker/trainer/eval/search.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>

#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/kernels/tokens.h"

namespace muster {
namespace {

struct Hypothesis {
  Tokens tokens;
  float score = 0;     // The sum of its log-probabilities; once finished, divided for its length.
  int64_t parent = 0;  // The row that gave its last token.
};

struct Inquiry {
  std::vector<Hypothesis> running = {{}};  // Best first. Empty once the search has ended.
  std::vector<Hypothesis> finished;        // Likewise best first.
};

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

Choices Choose(const Model& model, const at::Tensor& hidden_rd, std::span<const Decoder::Row> rows,
               const SearchOptions& options, std::span<const uint64_t> keys, uint64_t position) {
  // Twice the beams, so that enough go on even if every beam's best choice is to end.
  const int64_t count = options.beams > 1 ? std::min(2 * options.beams, model.vocabulary.size) : 1;
  Choices choices{at::zeros({std::ssize(rows), count}),
                  at::zeros({std::ssize(rows), count}, at::kLong)};
  if (model.HasHead() && options.temperature == 0) {
    choices = model.vocabulary.head->Likeliest(hidden_rd, count);
  } else if (model.HasHead()) {
    const at::Tensor logits_rv = model.vocabulary.head->Logits(hidden_rd);
    for (int64_t row = 0; !keys.empty() && row < std::ssize(rows); ++row)
      choices.tokens.data_ptr<int64_t>()[row] =
          Sample(logits_rv[row], options, HashWords({keys[rows[row].example], position}));
  }
  return {model.route->FromHead(choices.log_probabilities), model.route->FromHead(choices.tokens)};
}

// Extends the running hypotheses, which are the rows from `first_row` on.
void Advance(Inquiry& inquiry, const Choices& choices, int64_t first_row,
             const SearchOptions& options) {
  struct Candidate {
    float score;
    int64_t beam;
    int32_t token;
  };
  const auto log_probabilities = choices.log_probabilities.accessor<float, 2>();
  const auto tokens = choices.tokens.accessor<int64_t, 2>();
  const std::vector<Hypothesis> before = std::exchange(inquiry.running, {});
  std::vector<Candidate> candidates;
  for (int64_t beam = 0; beam < std::ssize(before); ++beam) {
    for (int64_t i = 0; i < tokens.size(1); ++i) {
      const float score = before[beam].score + log_probabilities[first_row + beam][i];
      candidates.push_back({std::isnan(score) ? -INFINITY : score, beam,
                            static_cast<int32_t>(tokens[first_row + beam][i])});
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::score);

  const int64_t length = std::ssize(before[0].tokens) + 1;
  const auto divisor = static_cast<float>(std::pow(length, options.length_penalty));
  for (int64_t place = 0;
       place < std::ssize(candidates) && std::ssize(inquiry.running) < options.beams; ++place) {
    const Candidate& candidate = candidates[place];
    const bool ends = candidate.token == options.end_token || length == options.max_tokens;
    if (ends && place >= options.beams) continue;
    (ends ? inquiry.finished : inquiry.running)
        .emplace_back(before[candidate.beam].tokens, candidate.score / (ends ? divisor : 1),
                      first_row + candidate.beam)
        .tokens.push_back(candidate.token);
  }
  std::ranges::stable_sort(inquiry.finished, std::greater(), &Hypothesis::score);
  if (std::ssize(inquiry.finished) < options.beams) return;
  inquiry.finished.resize(options.beams);
  if (!inquiry.running.empty() &&
      inquiry.running[0].score / divisor <= inquiry.finished.back().score)
    inquiry.running.clear();
}

std::vector<Decoder::Row> RowsOf(const std::vector<Inquiry>& inquiries) {
  std::vector<Decoder::Row> rows;
  for (int64_t example = 0; example < std::ssize(inquiries); ++example) {
    for (const Hypothesis& each : inquiries[example].running)
      rows.push_back({example, each.parent, each.tokens.empty() ? 0 : each.tokens.back()});
  }
  return rows;
}

}  // namespace

std::vector<Tokens> Search(const Model& model, std::span<const Tokens> sources,
                           const SearchOptions& options, std::span<const uint64_t> keys,
                           const std::function<void()>& on_token) {
  const std::array placeholder = {Tokens{0}};
  Decoder decoder(model, sources.empty() ? placeholder : sources);
  std::vector<Inquiry> inquiries(sources.size());
  for (uint64_t position = 0;; ++position) {
    std::vector<Decoder::Row> rows = RowsOf(inquiries);
    if (model.route->Passes(rows.empty() ? 0 : 1) == 0) break;
    if (rows.empty()) rows.emplace_back();  // A placeholder, while others go on.
    on_token();
    const Choices choices = Choose(model, decoder.Next(rows), rows, options, keys, position);
    int64_t first_row = 0;
    for (Inquiry& inquiry : inquiries) {
      const int64_t own_rows = std::ssize(inquiry.running);
      if (own_rows > 0) Advance(inquiry, choices, first_row, options);
      first_row += own_rows;
    }
  }
  std::vector<Tokens> best;
  best.reserve(inquiries.size());
  for (Inquiry& inquiry : inquiries) best.push_back(std::move(inquiry.finished.at(0).tokens));
  return best;
}

}  // namespace muster
