#include "worker/trainer/layers/decoder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "worker/trainer/kernels/dispatch.h"

namespace muster {
namespace {

// The last `most` of each list, in a row that is filled up with -1.
at::Tensor UploadLists(const std::vector<std::vector<int64_t>>& lists, int64_t most,
                       at::Device device) {
  int64_t width = 0;
  for (const auto& list : lists) width = std::clamp(std::ssize(list), width, most);
  std::vector<int64_t> rows(lists.size() * width, -1);
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    std::copy(lists[i].end() - std::min(std::ssize(lists[i]), width), lists[i].end(),
              rows.begin() + i * width);
  }
  return Upload(rows, device).view({std::ssize(lists), width});
}

}  // namespace

Decoder::Decoder(const Model& model, std::span<const Tokens> sources,
                 std::span<const std::optional<int32_t>> starts)
    : model_(model), past_(sources.size()), caches_(model.sublayers.size()) {
  std::vector<TokenizedExample> examples;
  int64_t tokens = 0;
  for (const Tokens& source : sources) {
    examples.push_back({source, std::span(source).last(1)});
    std::vector<int64_t>& rows = sources_.emplace_back(source.size());
    std::iota(rows.begin(), rows.end(), std::exchange(tokens, tokens + std::ssize(source)));
    first_tokens_.push_back(model.decoder_start.value_or(source.back()));
  }
  for (size_t i = 0; i < starts.size(); ++i)
    first_tokens_[i] = starts[i].value_or(first_tokens_[i]);
  const Batch batch = model.Pack(examples);
  model.Walk(
      Direction::kForward,
      model.decoder_start ? Extent{0, model.encoder_sublayers} : model.AllSublayers(), flow_,
      [&](int64_t sublayer) { model.sublayers[sublayer]->Read(batch, flow_, caches_[sublayer]); });
  flow_ = {.memory_td = flow_.memory_td};
  if (model.decoder_start) return;
  // A prompt's last token is taken again as the first step, so that all steps are alike.
  past_ = std::exchange(sources_, Lists(sources.size()));
  for (std::vector<int64_t>& rows : past_) rows.pop_back();
  step_.rows_before = tokens;
}

at::Tensor Decoder::Next(std::span<const Row> rows) {
  const bool first = step_.position == 0;
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  Lists past;
  Lists sources;
  for (const Row& row : rows) {
    std::vector<int64_t>& own = past.emplace_back(past_[first ? row.example : row.parent]);
    positions.push_back(std::ssize(own));
    own.push_back(step_.rows_before + std::ssize(tokens));
    sources.push_back(sources_[row.example]);
    tokens.push_back(first ? first_tokens_[row.example] : row.token);
  }
  past_ = std::move(past);
  const at::Device device = model_.parameters.weights().device();
  step_.ids_r = Upload(tokens, device);
  step_.positions_r = Upload(positions, device);
  for (const int64_t window : model_.windows)
    step_.past_rn[window] = UploadLists(past_, window, device);
  if (model_.decoder_start) step_.source_rn = UploadLists(sources, INT64_MAX, device);
  // Only the first step reads the encoder's output.
  Flow flow = std::exchange(flow_, {});
  model_.Walk(Direction::kForward, {model_.encoder_sublayers, model_.AllSublayers().end}, flow,
              [&](int64_t sublayer) {
                model_.sublayers[sublayer]->Decode(step_, flow, caches_[sublayer]);
              });
  ++step_.position;
  step_.rows_before += std::ssize(rows);
  return model_.HasHead() ? flow.hidden_td : at::Tensor();
}

}  // namespace muster
