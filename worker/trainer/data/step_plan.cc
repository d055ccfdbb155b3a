#include "worker/trainer/data/step_plan.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/base/error.h"
#include "common/base/hash.h"

namespace muster {

StepPlan::StepPlan(const Dataset& dataset, const DataSettings& data, const TrainSettings& train)
    : dataset_(&dataset), seed_(train.seed), batch_size_(train.batch_size.value_or(0)) {
  if (!data.trains) return;
  epoch_examples_ = std::ssize(dataset.parts.train);
  if (data.temperature != 1 ||
      std::ranges::any_of(data.parts.train.corpora,
                          [](const Corpus& each) { return each.weight != 1; }))
    ShareByWeight(data.temperature);
  const int64_t examples = epoch_examples_;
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
  if (!train.earlier_steps.empty() && total_steps_ <= train.earlier_steps.back()) {
    FailInvalid(
        "the job is to take {} steps in all, and the one that it extends had {}; make it longer",
        total_steps_, train.earlier_steps.back());
  }
}

void StepPlan::ShareByWeight(double temperature) {
  const std::vector<ExampleId>& train = dataset_->parts.train;
  const ExampleStore& store = dataset_->examples;
  // By language and by weight.
  std::map<std::pair<std::string, double>, Stratum> strata;
  std::map<std::string, double> sizes;
  auto next = train.begin();
  store.Scan([&](ExampleId id, const ExampleRecord&) {
    if (next != train.end() && *next == id)
      strata[{temperature == 1 ? "" : store.Language(id), store.OriginOf(id).weight}]
          .examples.push_back(*next++);
  });
  double epoch = 0;
  for (const auto& [key, stratum] : strata) {
    sizes[key.first] += key.second * static_cast<double>(stratum.examples.size());
    epoch += key.second * static_cast<double>(stratum.examples.size());
  }
  if (epoch > INT32_MAX)
    FailInvalid("with its weights an epoch has more than 2^31 examples; lower them");
  epoch = std::max(std::round(epoch), 1.0);
  const auto share = [&](const auto& entry) {
    const double size = sizes[entry.first.first];
    return std::pow(size, 1 / temperature) *
           (entry.first.second * static_cast<double>(entry.second.examples.size()) / size);
  };
  double total = 0;
  for (const auto& entry : strata) total += share(entry);
  // Rounding the running sum makes the quotas add up to an epoch exactly.
  double running = 0;
  epoch_examples_ = 0;
  for (auto& entry : strata) {
    running += share(entry);
    entry.second.quota = std::llround(running / total * epoch) - epoch_examples_;
    epoch_examples_ += entry.second.quota;
    strata_.push_back(std::move(entry.second));
  }
}

// Each stratum goes round its own examples, so none is repeated before all have been seen.
std::vector<ExampleId> StepPlan::Draw(int64_t epoch) const {
  if (strata_.empty()) return dataset_->parts.train;
  std::vector<ExampleId> drawn;
  drawn.reserve(epoch_examples_);
  for (const Stratum& stratum : strata_) {
    const int64_t size = std::ssize(stratum.examples);
    std::vector<ExampleId> round;
    for (int64_t i = epoch * stratum.quota; i < (epoch + 1) * stratum.quota; ++i) {
      if (round.empty() || i % size == 0)
        round = Shuffled(stratum.examples, RandomKey(seed_, RandomUse::kOrder, -1 - i / size));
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

std::pair<std::vector<ExampleId>, std::vector<int64_t>> LongestFirst(
    const ExampleStore& store, std::span<const ExampleId> examples) {
  std::vector<ExampleId> longest_first(examples.begin(), examples.end());
  std::ranges::sort(longest_first, {},
                    [&](ExampleId id) { return std::pair(-store.Tokens(id), id); });
  std::vector<int64_t> tokens(examples.size());
  std::ranges::transform(longest_first, tokens.begin(),
                         [&](ExampleId id) { return store.Tokens(id); });
  return {longest_first, tokens};
}

std::vector<MicroBatch> ShareOf(const ExampleStore& store, std::span<const ExampleId> examples,
                                const MeshCoordinate& coordinate, int64_t token_limit) {
  const auto [longest_first, tokens] = LongestFirst(store, examples);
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
  Workload workload{.measured = true, .total_steps = plan.total_steps()};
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
