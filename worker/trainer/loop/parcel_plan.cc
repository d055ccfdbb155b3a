#include "worker/trainer/loop/parcel_plan.h"

#include <algorithm>
#include <numeric>

namespace muster {
namespace {

// A pass reads every weight however few its tokens, which takes about as long as this example.
constexpr Workload::Example kCostOfPass{16, 16};

struct Parcels {
  std::vector<MicroBatch> examples;
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  std::vector<double> work;  // In the layers.
};

double WorkInLayers(const std::vector<SublayerShape>& shapes, const TokenLoad& load) {
  double work = 0;
  for (const SublayerShape& shape : shapes) work += load.ProductsIn(shape);
  return work;
}

Parcels ParcelsOf(const PreparedJob& job, const std::vector<SublayerShape>& shapes,
                  std::span<const ExampleId> examples) {
  const ExampleStore& store = job.dataset.examples;
  const TrainSettings& train = job.settings.train;
  const auto [ids, tokens] = LongestFirst(store, examples);
  Parcels parcels;
  for (const auto& places : CutIntoParcels(tokens, train.parcels, train.micro_batch_tokens)) {
    MicroBatch& parcel = parcels.examples.emplace_back();
    int64_t& sum = parcels.tokens.emplace_back();
    TokenLoad load;
    for (const size_t place : places) {
      const ExampleId id = parcel.emplace_back(ids[place]);
      sum += tokens[place];
      load.Add({std::ssize(store.Source(id)), std::ssize(store.Target(id))}, job.pretrained.spec());
    }
    parcels.labels.push_back(static_cast<int64_t>(load.target));
    parcels.work.push_back(WorkInLayers(shapes, load));
  }
  return parcels;
}

template <typename Number>
Number SumIn(const std::vector<Number>& numbers, Extent run) {
  return std::accumulate(numbers.begin() + run.begin, numbers.begin() + run.end, Number{0});
}

// Each rank's run of these parcels.
std::vector<Extent> RunsOf(const Parcels& parcels, Extent shared, const RankSpeeds& speeds) {
  const std::vector<int64_t> cuts =
      speeds.Share(std::span(parcels.work).subspan(shared.begin, shared.size()));
  std::vector<Extent> runs;
  for (size_t i = 1; i < cuts.size(); ++i)
    runs.push_back({shared.begin + cuts[i - 1], shared.begin + cuts[i]});
  return runs;
}

// Each round's bundles. It has as many as leave no rank with more than a micro-batch and a parcel,
// since every round ends with the ranks waiting for each other.
std::vector<Extent> RoundsOf(const Parcels& parcels, const std::vector<int64_t>& bundles,
                             const RankSpeeds& speeds, int64_t micro_batch_tokens) {
  const auto fits = [&](Extent run) {
    return 4 * SumIn(parcels.tokens, run) <= 5 * micro_batch_tokens;
  };
  std::vector<Extent> rounds = {{0, 1}};
  for (int64_t end = 2; end < std::ssize(bundles); ++end) {
    if (std::ranges::all_of(RunsOf(parcels, {bundles[rounds.back().begin], bundles[end]}, speeds),
                            fits)) {
      rounds.back().end = end;
    } else {
      rounds.push_back({end - 1, end});
    }
  }
  return rounds;
}

}  // namespace

ParcelPlan PlanParcels(const PreparedJob& job, const MeshCoordinate& coordinate,
                       std::span<const ExampleId> examples, const StepSpeeds& speeds) {
  const TransformerSpec& model = job.pretrained.spec();
  const std::vector<SublayerShape> shapes = ShapesOf(model);
  const Parcels parcels = ParcelsOf(job, shapes, examples);
  const int64_t limit = job.settings.train.micro_batch_tokens;
  const std::vector<int64_t> bundles = CutIntoBundles(parcels.tokens, limit);
  const VocabularyBlocks blocks(model.vocabulary.size, /*by_parcel=*/true);
  const std::vector<int64_t> block_cuts =
      coordinate.InLockstep() ? blocks.EvenCuts(coordinate.ranks)
                              : speeds.head.Share(std::vector<double>(blocks.count, 1));
  TokenLoad pass;
  pass.Add(kCostOfPass, model);
  const double work_of_pass = WorkInLayers(shapes, pass);

  ParcelPlan plan{.in_layers = std::vector<double>(coordinate.ranks),
                  .in_head = std::vector<double>(coordinate.ranks)};
  for (const int64_t tokens : parcels.tokens) plan.step.terms += IntegerSum::TermsInProduct(tokens);
  for (const auto [first, last] : RoundsOf(parcels, bundles, speeds.layers, limit)) {
    ParcelStep::Round& round = plan.step.rounds.emplace_back();
    round.head.block_cuts = block_cuts;
    for (int64_t i = first; i < last; ++i)
      round.head.labels_of_bundles.push_back(SumIn(parcels.labels, {bundles[i], bundles[i + 1]}));
    const Extent in_round{bundles[first], bundles[last]};
    const std::vector<Extent> runs = RunsOf(parcels, in_round, speeds.layers);
    for (int rank = 0; rank < coordinate.ranks; ++rank) {
      round.head.labels_of_ranks.push_back(SumIn(parcels.labels, runs[rank]));
      const int64_t rows = blocks.RowsOf({block_cuts[rank], block_cuts[rank + 1]}).size();
      plan.in_layers[rank] += SumIn(parcels.work, runs[rank]) + work_of_pass;
      plan.in_head[rank] +=
          static_cast<double>(SumIn(parcels.labels, in_round) * rows * model.width);
    }
    MicroBatch& batch = plan.batches.emplace_back();
    for (int64_t i = runs[coordinate.rank].begin; i < runs[coordinate.rank].end; ++i) {
      round.starts.push_back(std::ssize(batch));
      batch.insert(batch.end(), parcels.examples[i].begin(), parcels.examples[i].end());
    }
    if (batch.empty()) round.starts = {0};  // The placeholder, whose gradient is zero.
  }
  return plan;
}

}  // namespace muster
