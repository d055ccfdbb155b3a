#include "worker/trainer/eval/prediction.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/waiting.h"
#include "worker/trainer/eval/likelihood.h"

namespace muster {

Predictor::Predictor(const PreparedJob& job, const Model& model, std::vector<ExampleId> examples)
    : job_(job), model_(model), examples_(std::move(examples)) {
  if (!examples_.empty()) kind_ = TestKindOf(job.dataset.examples.Record(examples_[0]));
  // A round's batches then take about as long as each other, and the one that needs most memory is
  // first.
  std::vector<int> longest_first(examples_.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater(), [&](int place) {
    return job.dataset.examples.Source(examples_[place]).size();
  });
  for (const int place : longest_first) {
    if (batches_.empty() || std::ssize(batches_.back()) == job.settings.generation.batch_size)
      batches_.emplace_back();
    batches_.back().push_back(place);
  }
}

std::string Predictor::Describe(const v1::Predictions& found) const {
  const int64_t done = found.batches_size() * job_.settings.generation.batch_size;
  return std::format("{}: {} of {} examples",
                     kind_ == TestKind::kGeneration ? "generating" : "scoring",
                     std::min(done, std::ssize(examples_)), examples_.size());
}

void Predictor::Generate(const std::vector<int>& places, const Pulse& pulse,
                         v1::Predictions::Batch& batch) const {
  std::vector<SearchInput> inputs;
  std::vector<v1::Predictions::Sequence*> owners;
  for (const int place : places) {
    const ExampleId id = examples_[place];
    v1::Predictions::Sequence* sequence = batch.add_sequences();
    if (job_.dataset.examples.Record(id).Is(ExampleRecord::kBlank) &&
        !job_.settings.data.needs_targets)
      continue;
    owners.push_back(sequence);
    inputs.push_back({job_.ModelIds(job_.dataset.examples.Prompt(id)), job_.OpeningOf(id),
                      RandomKey(job_.settings.train.seed, RandomUse::kSampling, place)});
  }
  const Parameters::InInt8 precision = AsInGeneration();
  const std::vector<Tokens> written = Search(model_, inputs, job_.search, pulse);
  for (size_t i = 0; i < written.size(); ++i)
    owners[i]->mutable_tokens()->Assign(written[i].begin(), written[i].end());
}

// A search's own scores won't do: penalties, forced tokens and temperatures change them.
void Predictor::AddLogProbabilities(const MicroBatch& examples, const Pulse& pulse,
                                    v1::Predictions::Batch& batch) const {
  std::deque<Tokens> prompts;
  std::vector<TokenizedExample> pairs;
  std::vector<v1::Predictions::Sequence*> owners;
  for (int i = 0; i < std::ssize(examples); ++i) {
    if (batch.sequences(i).tokens().empty()) continue;
    pairs.push_back({prompts.emplace_back(job_.ModelIds(job_.dataset.examples.Prompt(examples[i]))),
                     batch.sequences(i).tokens(), 0, job_.OpeningOf(examples[i]).start});
    owners.push_back(batch.mutable_sequences(i));
  }
  const Parameters::InInt8 precision = AsInGeneration();
  const std::vector<double> losses =
      LossOfEach(model_, pairs, job_.settings.train.micro_batch_tokens, pulse);
  for (size_t i = 0; i < losses.size(); ++i) owners[i]->add_losses(losses[i]);
}

void Predictor::Weigh(const MicroBatch& examples, const Pulse& pulse,
                      v1::Predictions::Batch& batch) const {
  const ExampleStore& data = job_.dataset.examples;
  std::deque<Tokens> ids;
  std::vector<TokenizedExample> pairs;
  std::vector<v1::Predictions::Sequence*> owners;
  for (const ExampleId id : examples) {
    const Tokens& source = ids.emplace_back(job_.ModelIds(data.Source(id)));
    const std::vector<Tokens> targets =
        kind_ == TestKind::kChoices
            ? data.QuestionOf(id).tokens
            : std::vector(1, Tokens(data.Target(id).begin(), data.Target(id).end()));
    for (const Tokens& target : targets)
      pairs.push_back(
          {source, ids.emplace_back(job_.ModelIds(target)), 0, job_.OpeningOf(id).start});
    owners.resize(pairs.size(), batch.add_sequences());
  }
  const std::vector<double> losses =
      LossOfEach(model_, pairs, job_.settings.train.micro_batch_tokens, pulse);
  for (size_t i = 0; i < losses.size(); ++i) owners[i]->add_losses(losses[i]);
}

v1::Predictions::Batch Predictor::Predict(const std::vector<int>& places,
                                          const Pulse& pulse) const {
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
  if (kind_ == TestKind::kGeneration) AddLogProbabilities(examples, pulse, batch);
  if (kind_ == TestKind::kGeneration && job_.settings.data.needs_targets)
    batch.set_loss(model_.Loss(job_.Pack(model_, examples, /*step=*/0)).item<double>());
  job_.dataset.examples.ReleasePages();
  return batch;
}

v1::Predictions Predictor::RunRound(const RankPlace& place, const v1::Predictions& found,
                                    const Pulse& pulse) const {
  const int done = found.batches_size();
  const MeshCoordinate& coordinate = place.coordinate();
  const int count = std::min(coordinate.replicas(), static_cast<int>(batches_.size()) - done);
  std::string own;
  if (coordinate.replica() < count) {
    own = Predict(batches_[done + coordinate.replica()], pulse).SerializeAsString();
  } else if (coordinate.InLockstep()) {
    Predict({}, pulse);
  }
  const std::vector<std::string> gathered =
      place.world().AllGatherBytes(coordinate.Leads() ? own : "");
  v1::Predictions round;
  double slowest = 0;
  for (int replica = 0; replica < count; ++replica) {
    Check(round.add_batches()->ParseFromString(gathered[coordinate.LeadOf(replica)]));
    slowest = std::max(slowest, round.batches(replica).seconds());
  }
  for (v1::Predictions::Batch& batch : *round.mutable_batches())
    batch.set_wall_seconds(slowest / count);
  return round;
}

v1::Predictions Predictor::Run(const RankPlace& place, const Pulse& pulse) const {
  v1::Predictions found;
  while (!Done(found)) found.MergeFrom(RunRound(place, found, pulse));
  return found;
}

TestReport Predictor::Report(const v1::Predictions& found,
                             const std::function<void(std::string_view)>& write) const {
  std::vector<const v1::Predictions::Sequence*> sequences(examples_.size());
  for (int i = 0; i < std::ssize(batches_); ++i) {
    const v1::Predictions::Batch& batch = found.batches(i);
    for (int j = 0; j < batch.sequences_size(); ++j)
      sequences[batches_[i][j]] = &batch.sequences(j);
  }
  return {job_, examples_, sequences, write};
}

}  // namespace muster
