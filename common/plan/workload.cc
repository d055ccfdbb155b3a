#include "common/plan/workload.h"

#include <algorithm>
#include <numeric>

#include "common/job/sources.h"

namespace muster {

Workload Workload::AtItsLimits(const v1::JobSpec& spec, const ModelShape& shape) {
  const v1::JobSpec::Train& train = spec.train();
  const bool documents = train.objective() == "text" || spec.data().has_text();
  const Example longest{shape.decoder_only && documents ? 1 : spec.data().max_source_tokens(),
                        spec.data().max_target_tokens()};
  const int64_t tokens = longest.source + longest.target;
  int64_t examples =
      train.has_batch_tokens() ? (train.batch_tokens() + tokens - 1) / tokens : train.batch_size();
  if (!Trains(spec)) examples = spec.generation().batch_size();
  examples = std::clamp<int64_t>(examples, 1, 1'000'000);
  return {.steps = {std::vector(examples, longest)},
          .step_rows = std::min(examples * tokens / 2, shape.vocabulary),
          .job_rows = shape.vocabulary};
}

Workload Workload::FromJson(const Json& json) {
  Workload workload{
      .step_rows = json.at("step_rows"), .job_rows = json.at("job_rows"), .measured = true};
  for (const Json& step : json.at("steps")) {
    std::vector<Example>& examples = workload.steps.emplace_back();
    for (const Json& example : step) examples.push_back({example.at(0), example.at(1)});
  }
  return workload;
}

Json Workload::ToJson() const {
  Json json = {{"step_rows", step_rows}, {"job_rows", job_rows}, {"steps", Json::array()}};
  for (const std::vector<Example>& step : steps) {
    Json& examples = json["steps"].emplace_back(Json::array());
    for (const auto [source, target] : step) examples.push_back({source, target});
  }
  return json;
}

void TokenLoad::Add(Workload::Example example, const ModelShape& shape) {
  const auto encoded = static_cast<double>(shape.decoder_only ? 0 : example.source);
  const auto decoded =
      static_cast<double>(example.target + (shape.decoder_only ? example.source - 1 : 0));
  source += encoded;
  decoder += decoded;
  target += static_cast<double>(example.target);
  source_pairs += encoded * encoded;
  decoder_pairs += decoded * decoded;
  cross_pairs += encoded * decoded;
}

double TokenLoad::PairsIn(StageShape stage) const {
  if (stage.kind == StageShape::Kind::kCrossAttention) return cross_pairs;
  if (stage.kind != StageShape::Kind::kAttention) return 0;
  return stage.in_encoder ? source_pairs : decoder_pairs;
}

double TokenLoad::ProductsIn(StageShape stage, const ModelShape& shape) const {
  double products = 2 * PairsIn(stage) * static_cast<double>(shape.heads * shape.head_width);
  for (const MatrixShape& matrix : shape.MatricesOf(stage))
    products += matrix.size() * (matrix.reads_memory ? source : TokensIn(stage));
  return products;
}

double TokenLoad::ProductsInHead(const ModelShape& shape) const {
  return target * static_cast<double>(shape.vocabulary * shape.width);
}

Shares ShareOut(std::span<const int64_t> tokens, const Seat& seat, int64_t micro_batch_tokens) {
  int64_t limit = micro_batch_tokens;
  if (seat.layout.segments > 1) {
    // Four micro-batches a segment keep a pipeline four-fifths busy, if they aren't too small.
    const int64_t total = std::accumulate(tokens.begin(), tokens.end(), int64_t{0});
    limit =
        std::min(limit, std::max<int64_t>(total / seat.teams() / seat.layout.segments / 4, 256));
  }
  Shares shares(seat.teams());
  std::vector<int64_t> loads(seat.teams());
  std::vector<int64_t> room(seat.teams());
  for (size_t place = 0; place < tokens.size(); ++place) {
    const auto team = std::ranges::min_element(loads) - loads.begin();
    loads[team] += tokens[place];
    if (tokens[place] > room[team]) {
      shares[team].emplace_back();
      room[team] = limit;
    }
    shares[team].back().push_back(place);
    room[team] -= tokens[place];
  }
  return shares;
}

std::vector<int64_t> CutPipeline(const ModelShape& shape, const Workload& workload, int segments) {
  TokenLoad load;
  for (const auto& step : workload.steps) {
    for (const Workload::Example example : step) load.Add(example, shape);
  }
  std::vector<double> costs;
  costs.reserve(shape.stages.size());
  for (const StageShape stage : shape.stages) costs.push_back(load.ProductsIn(stage, shape));
  costs.back() += load.ProductsInHead(shape);

  // From the last, each takes its share of what is left. A head that is more than a share then
  // leaves the others even.
  std::vector<int64_t> cuts(segments + 1);
  int64_t next = cuts.back() = std::ssize(costs);
  for (int segment = segments - 1; segment > 0; --segment) {
    const double share = std::accumulate(costs.begin(), costs.begin() + next, 0.0) / (segment + 1);
    double taken = costs[--next];
    while (next > segment && taken + costs[next - 1] / 2 < share) taken += costs[--next];
    cuts[segment] = next;
  }
  return cuts;
}

}  // namespace muster
