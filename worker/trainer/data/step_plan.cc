#include "worker/trainer/data/step_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "worker/trainer/kernels/hash.h"

namespace muster {

StepPlan::StepPlan(const Dataset& dataset, const DataSettings& data, const TrainSettings& train)
    : dataset_(&dataset), seed_(train.seed), batch_size_(train.batch_size.value_or(0)) {
  if (!data.trains) return;
  if (data.temperature != 1) ShareByTemperature(data.temperature);
  const int64_t examples = std::ssize(dataset.parts.train);
  steps_per_epoch_ =
      train.batch_tokens
          ? std::clamp<int64_t>((TokensPerEpoch() + *train.batch_tokens / 2) / *train.batch_tokens,
                                1, examples)
          : (examples + batch_size_ - 1) / batch_size_;
  if (train.steps) {
    total_steps_ = *train.steps;
  } else if (train.tokens) {
    total_steps_ = StepsToReach(*train.tokens);
  } else {
    total_steps_ = static_cast<int64_t>(
        std::ceil(train.epochs.value_or(0) * static_cast<double>(steps_per_epoch_) - 1e-9));
  }
}

void StepPlan::ShareByTemperature(double temperature) {
  const std::vector<ExampleId>& train = dataset_->parts.train;
  std::map<std::string, Language> by_name;
  auto next = train.begin();
  dataset_->examples.Scan([&](ExampleId id, const ExampleRecord&) {
    if (next != train.end() && *next == id)
      by_name[dataset_->examples.Language(*next++)].examples.push_back(id);
  });
  const auto weight = [&](const Language& language) {
    return std::pow(static_cast<double>(language.examples.size()), 1 / temperature);
  };
  double total = 0;
  for (const auto& [name, language] : by_name) total += weight(language);
  // Rounding the running sum makes the quotas add up to an epoch exactly.
  double running = 0;
  int64_t given = 0;
  for (auto& [name, language] : by_name) {
    running += weight(language);
    language.quota = std::llround(running / total * static_cast<double>(train.size())) - given;
    given += language.quota;
    languages_.push_back(std::move(language));
  }
}

// Each language goes round its own examples, so none is repeated before all have been seen.
std::vector<ExampleId> StepPlan::Draw(int64_t epoch) const {
  if (languages_.empty()) return dataset_->parts.train;
  std::vector<ExampleId> drawn;
  drawn.reserve(dataset_->parts.train.size());
  for (const Language& language : languages_) {
    const int64_t size = std::ssize(language.examples);
    std::vector<ExampleId> round;
    for (int64_t i = epoch * language.quota; i < (epoch + 1) * language.quota; ++i) {
      if (round.empty() || i % size == 0)
        round = Shuffled(language.examples, RandomKey(seed_, RandomUse::kOrder, -1 - i / size));
      drawn.push_back(round[i % size]);
    }
  }
  return drawn;
}

// With a temperature, epochs differ a little, and the first stands for all.
int64_t StepPlan::TokensPerEpoch() const {
  int64_t tokens = 0;
  for (const ExampleId id : Draw(0)) tokens += dataset_->examples.Tokens(id);
  return tokens;
}

void StepPlan::Order(int64_t epoch) const {
  order_ = {};
  order_ = Shuffled(Draw(epoch), RandomKey(seed_, RandomUse::kOrder, epoch));
  ordered_epoch_ = epoch;
  if (batch_size_ > 0) return;
  double total = 0;
  for (const ExampleId id : order_) total += static_cast<double>(dataset_->examples.Tokens(id));
  starts_ = {0};
  double taken = 0;
  int64_t next = 0;
  for (int64_t step = 1; step < steps_per_epoch_; ++step) {
    const double goal = total * static_cast<double>(step) / static_cast<double>(steps_per_epoch_);
    // Every step gets an example, and leaves one for each of those after it.
    const int64_t last = std::ssize(order_) - (steps_per_epoch_ - step);
    while (next == starts_.back() || (taken < goal && next < last))
      taken += static_cast<double>(dataset_->examples.Tokens(order_[next++]));
    starts_.push_back(next);
  }
  starts_.push_back(std::ssize(order_));
}

std::vector<ExampleId> StepPlan::ExamplesOf(int64_t step) const {
  if (const int64_t epoch = (step - 1) / steps_per_epoch_; epoch != ordered_epoch_) Order(epoch);
  if (batch_size_ == 0) {
    const int64_t place = (step - 1) % steps_per_epoch_;
    return {order_.begin() + starts_[place], order_.begin() + starts_[place + 1]};
  }
  const int64_t begin = (step - 1) % steps_per_epoch_ * batch_size_;
  return {order_.begin() + begin,
          order_.begin() + std::min(begin + batch_size_, std::ssize(order_))};
}

double StepPlan::EpochsAfter(int64_t step) const {
  return static_cast<double>(step) / static_cast<double>(steps_per_epoch_);
}

int64_t StepPlan::StepsToReach(int64_t tokens) const {
  const int64_t per_epoch = TokensPerEpoch();
  const int64_t whole_epochs = tokens / std::max<int64_t>(per_epoch, 1);
  int64_t step = whole_epochs * steps_per_epoch_;
  for (int64_t left = tokens - whole_epochs * per_epoch; left > 0;) {
    for (const ExampleId id : ExamplesOf(++step)) left -= dataset_->examples.Tokens(id);
  }
  return step;
}

std::vector<MicroBatch> ShareOf(const ExampleStore& store, std::span<const ExampleId> examples,
                                const MeshCoordinate& coordinate, int64_t token_limit) {
  std::vector<ExampleId> longest_first(examples.begin(), examples.end());
  std::ranges::sort(longest_first, {},
                    [&](ExampleId id) { return std::pair(-store.Tokens(id), id); });
  std::vector<int64_t> tokens(examples.size());
  std::ranges::transform(longest_first, tokens.begin(),
                         [&](ExampleId id) { return store.Tokens(id); });
  const Shares shares = ShareOut(tokens, coordinate, token_limit);
  std::vector<MicroBatch> batches;
  for (const std::vector<size_t>& places : shares[coordinate.replica()]) {
    MicroBatch& batch = batches.emplace_back();
    for (const size_t place : places) batch.push_back(longest_first[place]);
  }
  return batches;
}

Workload MeasureWorkload(const JobSettings& settings, const Dataset& dataset, const StepPlan& plan,
                         bool count_job_rows) {
  const ExampleStore& store = dataset.examples;
  const auto count_rows = [&](std::span<const ExampleId> examples) {
    std::vector<bool> used;
    for (size_t i = 0; i < examples.size(); ++i) {
      for (const auto tokens : {store.Source(examples[i]), store.Target(examples[i])}) {
        for (const int32_t token : tokens) {
          if (token >= std::ssize(used)) used.resize(token + 1);
          used[token] = true;
        }
      }
      if (i % 100'000 == 0) store.ReleasePages();
    }
    return std::ranges::count(used, true);
  };
  Workload workload{.measured = true};
  std::vector<ExampleId> seen;
  const auto add_step = [&](const std::vector<ExampleId>& examples) {
    std::vector<Workload::Example>& step = workload.steps.emplace_back();
    for (const ExampleId id : examples)
      step.push_back({store.Record(id).source_tokens, store.Record(id).target_tokens});
    if (workload.steps.size() == 1) workload.step_rows = count_rows(examples);
    seen.insert(seen.end(), examples.begin(), examples.end());
  };
  for (int64_t step = 1; step <= std::min<int64_t>(plan.total_steps(), 16) && seen.size() < 10'000;
       ++step)
    add_step(plan.ExamplesOf(step));
  if (!settings.Trains()) {
    std::vector<ExampleId> tested = TestedExamples(settings.data, dataset);
    tested.resize(std::min<size_t>(tested.size(), settings.generation.batch_size));
    add_step(tested);
  }
  const bool sampled =
      plan.total_steps() <= std::ssize(workload.steps) && !settings.model.trim_vocabulary;
  workload.job_rows =
      !count_job_rows ? workload.step_rows : count_rows(sampled ? seen : dataset.parts.train);
  return workload;
}

}  // namespace muster
