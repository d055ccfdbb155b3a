#include "worker/trainer/eval/search.h"

#include <algorithm>
#include <cmath>

#include "worker/trainer/eval/token_choice.h"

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

// Extends the running hypotheses, which are the rows from `first_row` on.
void Advance(Inquiry& inquiry, const Choices& choices, int64_t first_row,
             std::optional<int32_t> forced, const SearchOptions& options) {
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
    if (forced) candidates.push_back({before[beam].score, beam, *forced});
    for (int64_t i = 0; !forced && i < tokens.size(1); ++i) {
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
    const bool ends =
        std::ranges::count(options.end_tokens, candidate.token) > 0 || length == options.max_tokens;
    if (ends && place >= options.beams) continue;
    (ends ? inquiry.finished : inquiry.running)
        .emplace_back(before[candidate.beam].tokens, candidate.score / (ends ? divisor : 1),
                      first_row + candidate.beam)
        .tokens.push_back(candidate.token);
  }
  std::ranges::stable_sort(inquiry.finished, std::greater(), &Hypothesis::score);
  if (std::ssize(inquiry.finished) < options.beams) return;
  inquiry.finished.resize(options.beams);
  if (options.early_stopping || (!inquiry.running.empty() && inquiry.running[0].score / divisor <=
                                                                 inquiry.finished.back().score))
    inquiry.running.clear();
}

std::optional<int32_t> ForcedAt(int64_t position, const Opening& opening,
                                const SearchOptions& options) {
  if (position + 1 == options.max_tokens && options.forced_last) return options.forced_last;
  if (position > 0) return std::nullopt;
  return opening.forced ? opening.forced : options.forced_first;
}

}  // namespace

std::vector<Tokens> Search(const Model& model, std::span<const SearchInput> inputs,
                           const SearchOptions& options, const std::function<void()>& on_token) {
  std::vector<Tokens> sources;
  std::vector<std::optional<int32_t>> starts;
  std::vector<Tokens> given;
  for (const SearchInput& input : inputs) {
    sources.push_back(input.source);
    starts.push_back(input.opening.start);
    given.push_back(model.decoder_start ? Tokens{input.opening.start.value_or(*model.decoder_start)}
                                        : input.source);
  }
  if (inputs.empty()) sources = {Tokens{0}};
  Decoder decoder(model, sources, starts);
  std::vector<Inquiry> inquiries(inputs.size());
  for (int64_t position = 0;; ++position) {
    std::vector<Decoder::Row> rows;
    std::vector<RowHistory> histories;
    for (int64_t example = 0; example < std::ssize(inquiries); ++example) {
      for (const Hypothesis& each : inquiries[example].running) {
        rows.push_back({example, each.parent, each.tokens.empty() ? 0 : each.tokens.back()});
        histories.push_back({given[example], each.tokens, inputs[example].key});
      }
    }
    if (model.route->Passes(rows.empty() ? 0 : 1) == 0) break;
    // With none, one is a placeholder, while others go on.
    rows.resize(std::max<size_t>(rows.size(), 1));
    histories.resize(rows.size());
    on_token();
    const Choices choices = ChooseTokens(model, decoder.Next(rows), histories, position, options);
    int64_t first_row = 0;
    for (size_t example = 0; example < inquiries.size(); ++example) {
      const int64_t own_rows = std::ssize(inquiries[example].running);
      if (own_rows > 0)
        Advance(inquiries[example], choices, first_row,
                ForcedAt(position, inputs[example].opening, options), options);
      first_row += own_rows;
    }
  }
  std::vector<Tokens> best;
  best.reserve(inquiries.size());
  for (Inquiry& inquiry : inquiries) best.push_back(std::move(inquiry.finished.at(0).tokens));
  return best;
}

}  // namespace muster
