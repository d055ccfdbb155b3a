#include "common/plan/workload.h"

#include <algorithm>
#include <numeric>

namespace muster {

Workload Workload::AtItsLimits(const JobSettings& settings, const TransformerSpec& model) {
  const TrainSettings& train = settings.train;
  const bool documents =
      settings.data.objective == Objective::kText || !settings.data.reading.text.empty();
  const Example longest{
      model.text.PredictsDocuments() && documents ? 1 : settings.data.reading.max_source_tokens,
      settings.data.reading.max_target_tokens};
  const int64_t tokens = longest.source + longest.target;
  int64_t examples =
      train.batch_size.value_or((train.batch_tokens.value_or(0) + tokens - 1) / tokens);
  if (!settings.Trains()) examples = settings.generation.batch_size;
  examples = std::clamp<int64_t>(examples, 1, 1'000'000);
  return {.steps = {std::vector(examples, longest)},
          .step_rows = std::min(examples * tokens / 2, model.vocabulary.size),
          .job_rows = model.vocabulary.size,
          .total_steps = train.steps.value_or(0)};
}

Workload Workload::FromJson(const Json& json) {
  Workload workload{.step_rows = json.at("step_rows"),
                    .job_rows = json.at("job_rows"),
                    .measured = true,
                    .total_steps = json.value("total_steps", int64_t{0})};
  for (const Json& step : json.at("steps")) {
    std::vector<Example>& examples = workload.steps.emplace_back();
    for (const Json& example : step) examples.push_back({example.at(0), example.at(1)});
  }
  return workload;
}

Json Workload::ToJson() const {
  Json json = {{"step_rows", step_rows},
               {"job_rows", job_rows},
               {"total_steps", total_steps},
               {"steps", Json::array()}};
  for (const std::vector<Example>& step : steps) {
    Json& examples = json["steps"].emplace_back(Json::array());
    for (const auto [source, target] : step) examples.push_back({source, target});
  }
  return json;
}

void TokenLoad::Add(Workload::Example example, const TransformerSpec& model) {
  const auto encoded = static_cast<double>(model.encoder ? example.source : 0);
  const auto decoded =
      static_cast<double>(example.target + (model.encoder ? 0 : example.source - 1));
  source += encoded;
  decoder += decoded;
  target += static_cast<double>(example.target);
  source_pairs += encoded * encoded;
  decoder_pairs += decoded * decoded;
  cross_pairs += encoded * decoded;
}

double TokenLoad::PairsIn(const SublayerShape& sublayer) const {
  if (sublayer.kind == SublayerShape::Kind::kCrossAttention) return cross_pairs;
  if (sublayer.kind != SublayerShape::Kind::kAttention) return 0;
  return sublayer.in_encoder ? source_pairs : decoder_pairs;
}

double TokenLoad::ProductsIn(const SublayerShape& sublayer) const {
  double products =
      2 * PairsIn(sublayer) * static_cast<double>(sublayer.heads * sublayer.head_width);
  for (const MatrixShape& matrix : sublayer.matrices)
    products += matrix.size() * (matrix.reads_memory ? source : TokensIn(sublayer));
  return products;
}

double TokenLoad::ProductsInHead(const TransformerSpec& model) const {
  return target * static_cast<double>(model.vocabulary.size * model.width);
}

std::vector<std::vector<size_t>> SplitEvenly(std::span<const int64_t> tokens,
                                             std::span<const size_t> places, int64_t count) {
  std::vector<std::vector<size_t>> parts(count);
  std::vector<int64_t> loads(count);
  for (const size_t place : places) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += tokens[place];
    parts[lightest - loads.begin()].push_back(place);
  }
  return parts;
}

Shares ShareOut(std::span<const int64_t> tokens, const MeshCoordinate& coordinate,
                int64_t micro_batch_tokens) {
  int64_t limit = micro_batch_tokens;
  if (coordinate.layout.pipeline > 1) {
    // Four micro-batches a stage keep a pipeline four-fifths busy, if they aren't too small.
    const int64_t total = std::accumulate(tokens.begin(), tokens.end(), int64_t{0});
    limit = std::min(
        limit,
        std::max<int64_t>(total / coordinate.replicas() / coordinate.layout.pipeline / 4, 256));
  }
  std::vector<size_t> all(tokens.size());
  std::iota(all.begin(), all.end(), 0);
  Shares shares;
  for (const std::vector<size_t>& own : SplitEvenly(tokens, all, coordinate.replicas())) {
    auto& batches = shares.emplace_back();
    int64_t room = 0;
    for (const size_t place : own) {
      if (tokens[place] > room) {
        batches.emplace_back();
        room = limit;
      }
      batches.back().push_back(place);
      room -= tokens[place];
    }
  }
  return shares;
}

std::vector<int64_t> CutPipeline(const TransformerSpec& model, const Workload& workload,
                                 int stages) {
  TokenLoad load;
  for (const auto& step : workload.steps) {
    for (const Workload::Example example : step) load.Add(example, model);
  }
  std::vector<double> costs;
  for (const SublayerShape& sublayer : ShapesOf(model)) costs.push_back(load.ProductsIn(sublayer));
  costs.back() += load.ProductsInHead(model);

  // From the last, each takes its share of what is left. A head that is more than a share then
  // leaves the others even.
  std::vector<int64_t> cuts(stages + 1);
  int64_t next = cuts.back() = std::ssize(costs);
  for (int stage = stages - 1; stage > 0; --stage) {
    const double share = std::accumulate(costs.begin(), costs.begin() + next, 0.0) / (stage + 1);
    double taken = costs[--next];
    while (next > stage && taken + costs[next - 1] / 2 < share) taken += costs[--next];
    cuts[stage] = next;
  }
  return cuts;
}

}  // namespace muster
