#include "worker/trainer/loop/prediction.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "common/base/error.h"
#include "common/base/waiting.h"
#include "worker/trainer/eval/likelihood.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/loop/test_report.h"

namespace muster {

TestKind TestKindOf(const ExampleRecord& record) {
  if (record.Is(ExampleRecord::kDocument)) return TestKind::kDocuments;
  return record.Is(ExampleRecord::kChoices) ? TestKind::kChoices : TestKind::kGeneration;
}

SearchOptions SearchOptionsOf(const GenerationSettings& generation, int32_t end_token) {
  return {.end_token = end_token,
          .max_tokens = generation.max_tokens,
          .beams = generation.beams,
          .length_penalty = generation.length_penalty,
          .temperature = generation.temperature,
          .top_k = generation.top_k,
          .top_p = generation.top_p};
}

Predictor::Predictor(Replica& replica, at::Tensor weights)
    : replica_(replica),
      examples_(TestedExamples(replica.settings.data, replica.dataset)),
      weights_(std::move(weights)) {
  if (!examples_.empty()) kind_ = TestKindOf(replica.dataset.examples.Record(examples_[0]));
  // A round's batches then take about as long as each other, and the one that needs most memory is
  // first.
  std::vector<int> longest_first(examples_.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](int place) {
    return replica.dataset.examples.Source(examples_[place]).size();
  });
  for (const int place : longest_first) {
    if (batches_.empty() || std::ssize(batches_.back()) == replica.settings.generation.batch_size)
      batches_.emplace_back();
    batches_.back().push_back(place);
  }
}

std::string Predictor::Describe() const {
  const int64_t done =
      replica_.findings.predictions.batches_size() * replica_.settings.generation.batch_size;
  return std::format("{}: {} of {} examples",
                     kind_ == TestKind::kGeneration ? "generating" : "scoring",
                     std::min(done, std::ssize(examples_)), examples_.size());
}

void Predictor::Generate(const std::vector<int>& places, const Pulse& pulse,
                         v1::Predictions::Batch& batch) const {
  std::vector<Tokens> sources;
  std::vector<uint64_t> keys;
  for (const int place : places) {
    sources.push_back(replica_.ModelIds(replica_.dataset.examples.Source(examples_[place])));
    keys.push_back(RandomKey(replica_.settings.train.seed, RandomUse::kSampling, place));
  }
  const SearchOptions options = SearchOptionsOf(
      replica_.settings.generation,
      replica_.prompting ? replica_.prompting->end_token() : replica_.tokenizer.end_id());
  for (const Tokens& tokens : Search(*replica_.model, sources, options, keys, pulse))
    batch.add_sequences()->mutable_tokens()->Assign(tokens.begin(), tokens.end());
}

void Predictor::Weigh(const MicroBatch& examples, const Pulse& pulse,
                      v1::Predictions::Batch& batch) const {
  const ExampleStore& data = replica_.dataset.examples;
  std::deque<Tokens> ids;
  std::vector<TokenizedExample> pairs;
  std::vector<v1::Predictions::Sequence*> owners;
  for (const ExampleId id : examples) {
    const Tokens& source = ids.emplace_back(replica_.ModelIds(data.Source(id)));
    const std::vector<Tokens> targets =
        kind_ == TestKind::kChoices
            ? data.QuestionOf(id).tokens
            : std::vector(1, Tokens(data.Target(id).begin(), data.Target(id).end()));
    for (const Tokens& target : targets)
      pairs.push_back({source, ids.emplace_back(replica_.ModelIds(target))});
    owners.resize(pairs.size(), batch.add_sequences());
  }
  const std::vector<double> losses =
      LossOfEach(*replica_.model, pairs, replica_.settings.train.micro_batch_tokens, pulse);
  for (size_t i = 0; i < losses.size(); ++i) owners[i]->add_losses(losses[i]);
}

v1::Predictions::Batch Predictor::Predict(const std::vector<int>& places,
                                          const Pulse& pulse) const {
  const Parameters::Substitution kept(replica_.model->parameters, weights_);
  MicroBatch examples;
  for (const int place : places) examples.push_back(examples_[place]);
  const auto start = Clock::now();
  v1::Predictions::Batch batch;
  if (kind_ == TestKind::kGeneration) {
    Generate(places, pulse, batch);
  } else {
    Weigh(examples, pulse, batch);
  }
  batch.set_seconds(Seconds(Clock::now() - start).count());
  if (kind_ == TestKind::kGeneration && replica_.settings.data.needs_targets)
    batch.set_loss(replica_.model->Loss(replica_.Pack(examples, /*step=*/0)).item<double>());
  replica_.dataset.examples.ReleasePages();
  return batch;
}

SaveVote Predictor::RunRound(Group& group, SaveVote vote, const Pulse& pulse) {
  const int done = replica_.findings.predictions.batches_size();
  const MeshCoordinate& coordinate = replica_.coordinate();
  const int count = std::min(coordinate.replicas(), static_cast<int>(batches_.size()) - done);
  std::string own;
  if (coordinate.replica() < count) {
    own = Predict(batches_[done + coordinate.replica()], pulse).SerializeAsString();
  } else if (coordinate.InLockstep()) {
    Predict({}, pulse);
  }
  if (!coordinate.Leads()) own.clear();
  const RankTable votes = group.AllGather({vote.due ? 1.0 : 0.0, vote.busy ? 1.0 : 0.0});
  const std::vector<std::string> gathered = group.AllGatherBytes(own);
  auto& batches = *replica_.findings.predictions.mutable_batches();
  double slowest = 0;
  for (int replica = 0; replica < count; ++replica) {
    Check(batches.Add()->ParseFromString(gathered[coordinate.LeadOf(replica)]));
    slowest = std::max(slowest, batches.rbegin()->seconds());
  }
  for (int replica = 0; replica < count; ++replica)
    batches[done + replica].set_wall_seconds(slowest / count);
  return {Total(votes, 0) > 0, Total(votes, 1) > 0};
}

void Predictor::Report(const BlobStore& store, v1::Result& result) const {
  if (examples_.empty()) return;
  std::vector<TestedExample> tested(examples_.size());
  for (int i = 0; i < std::ssize(batches_); ++i) {
    const v1::Predictions::Batch& batch = replica_.findings.predictions.batches(i);
    for (int j = 0; j < batch.sequences_size(); ++j)
      tested[batches_[i][j]] = {examples_[batches_[i][j]], &batch.sequences(j)};
  }
  ReportTest(replica_, tested, store, result);
}

}  // namespace muster
