#include "worker/trainer/loop/replica.h"

#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <deque>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/layout_keys.h"
#include "common/models/model_files.h"
#include "worker/trainer/adapt/swap.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/loop/fitness.h"
#include "worker/trainer/text/trimming.h"

namespace muster {
namespace {

bool StartsFromModel(const LocalJob& job) {
  return !job.settings.Trains() || (job.from_storage && !job.checkpoint);
}

std::optional<v1::TokenizerSwap> SwapIfAsked(const LocalJob& job, Pretrained& pretrained) {
  if (!job.settings.model.swap_tokenizer) return std::nullopt;
  SwapInputs inputs{*job.settings.model.swap_tokenizer,
                    job.settings.data,
                    job.settings.train.seed,
                    job.data,
                    DataCache(job.cache),
                    at::get_num_threads()};
  inputs.needs_rows = StartsFromModel(job) && !job.settings.model.random_init;
  if (const auto& saved = job.checkpoint)
    inputs.saved =
        ChangedFilesOf(Json::parse(ReadFile(saved->store.PathOf(saved->manifest.index()))));
  return SwapTokenizer(inputs, pretrained);
}

// Returns the ids that are kept, if the job trims its vocabulary.
std::vector<int64_t> TrimIfAsked(const LocalJob& job, const Dataset& dataset,
                                 const Tokenizer& tokenizer, Pretrained& pretrained) {
  if (!job.settings.model.trim_vocabulary) return {};
  const ExampleStore& examples = dataset.examples;
  std::vector<bool> used(pretrained.spec().vocabulary.size);
  const auto use = [&](std::span<const int32_t> tokens) {
    for (const int32_t token : tokens) used[token] = true;
  };
  for (const Part part : kParts) {
    for (const ExampleId id : dataset.parts[part]) {
      use(examples.Source(id));
      use(examples.Target(id));
      if (examples.Record(id).Is(ExampleRecord::kChoices))
        std::ranges::for_each(examples.QuestionOf(id).tokens, use);
    }
  }
  examples.ReleasePages();
  std::vector<int64_t> kept = IdsToKeep(
      tokenizer.vocabulary(), used,
      std::max<int64_t>({pretrained.LastSpecialId(), tokenizer.end_id(), tokenizer.unknown_id()}));
  // A tokenizer may have added tokens that its model has no row for.
  const std::span<const int64_t> rows(kept.begin(),
                                      std::ranges::lower_bound(kept, std::ssize(used)));
  pretrained.ChangeVocabulary({.size = std::ssize(rows),
                               .rows =
                                   [&](const at::Tensor& old_vd, bool) {
                                     return old_vd.index_select(
                                         0, at::tensor(at::IntArrayRef(rows.data(), rows.size())));
                                   },
                               .files = TrimTokenizerFiles(job.model, kept)});
  spdlog::info("trimmed the vocabulary from {} pieces to {}", used.size(), rows.size());
  return kept;
}

void LogSizes(const Replica& replica) {
  const Parameters& parameters = replica.model->parameters;
  double all = 0;
  double trained = 0;
  parameters.ForEach([&](const ParameterInfo& info, const at::Tensor&) {
    all += static_cast<double>(info.size()) / 1e6;
    if (!parameters.IsFixed(info)) trained += static_cast<double>(info.size()) / 1e6;
  });
  const Dataset& dataset = replica.dataset;
  spdlog::info("{:.1f}M parameters on {}; {} training, {} validation and {} test examples; {}", all,
               replica.device.str(), replica.settings.Trains() ? dataset.parts.train.size() : 0,
               dataset.parts.validation.size(),
               TestedExamples(replica.settings.data, dataset).size(),
               Count(replica.plan.total_steps(), "step"));
  if (trained < all) spdlog::info("{:.2f}M of them train", trained);
  if (replica.coordinate().HoldsAll()) return;
  const Extent sublayers = replica.place->Sublayers();
  spdlog::info(
      "with parallel: {}, this rank holds {:.1f}M of them, and runs sublayers {} to {} of {}",
      DescribeLayout(replica.coordinate().layout),
      static_cast<double>(parameters.size() + parameters.fixed_size()) / 1e6, sublayers.begin + 1,
      sublayers.end, replica.model->sublayers.size());
}

}  // namespace

Replica::Replica(const LocalJob& job, at::Device device)
    : settings(job.settings),
      device(device),
      pretrained(job.model),
      swap(SwapIfAsked(job, pretrained)),
      tokenizer(
          LoadVocabulary(WithChanges(ReadTokenizerFiles(job.model), pretrained.changed_files()))),
      dataset(LoadDataset(settings.data, job.data, DataCache(job.cache),
                          {&tokenizer, at::get_num_threads(), pretrained.spec().text})),
      warnings(CheckFitness(settings, dataset, pretrained.spec(), tokenizer)),
      plan(dataset, settings.data, settings.train),
      kept_ids(TrimIfAsked(job, dataset, tokenizer, pretrained)),
      has_state(job.from_storage) {
  if (pretrained.spec().text.Prompts()) {
    prompting.emplace(tokenizer, settings.data.reading.chat_format);
  } else if (!tokenizer.Sentinels().empty()) {
    corruption.emplace(tokenizer);
  }
  for (const auto& [reason, count] : dataset.dropped)
    spdlog::info("left out {}: {}", Count(count, "example"), reason);
  if (!settings.layout.Splits()) TakeSeat(job, {settings.layout, 0, job.most_ranks});
}

void Replica::TakeSeat(const LocalJob& job, const MeshCoordinate& coordinate) {
  const bool first = model == nullptr;
  if (!first) has_state = false;
  prepared.reset();
  best_weights.reset();
  optimizer.reset();
  model.reset();
  place = std::make_shared<RankPlace>(coordinate);
  const PlannedJob planned{settings, pretrained.spec(),
                           MeasureWorkload(settings, dataset, plan, /*count_job_rows=*/false)};
  model = AllocateModel(planned, *place, device);
  LogSizes(*this);
  const Parameters& parameters = model->parameters;
  if (settings.Trains()) optimizer = MakeOptimizer(settings, parameters);
  LoadWeights(settings, pretrained,
              /*only_fixed=*/settings.Trains() && !(first && StartsFromModel(job)), parameters);
  // Another coordinate would need its own part of the weights that aren't state.
  if (coordinate.layout.replica_size() == 1 ||
      (settings.Trains() && parameters.fixed_infos().empty()))
    pretrained.ReleaseWeights();
  if (!first || !job.checkpoint) return;
  AdoptLoop(job.checkpoint->manifest.loop());
  findings = LoadCheckpoint(job.checkpoint->manifest, job.checkpoint->store, State());
  AdoptBuffers();
  spdlog::info("loaded the checkpoint of step {}", loop.step());
}

std::vector<int32_t> Replica::ModelIds(std::span<const int32_t> tokens) const {
  std::vector<int32_t> ids(tokens.begin(), tokens.end());
  if (kept_ids.empty()) return ids;
  for (int32_t& id : ids) id = static_cast<int32_t>(TrimmedId(kept_ids, id));
  return ids;
}

std::string Replica::Decode(std::span<const int32_t> model_ids) const {
  std::vector<int32_t> ids;
  for (const int32_t id : model_ids)
    ids.push_back(kept_ids.empty() ? id : static_cast<int32_t>(kept_ids[id]));
  return prompting ? prompting->Unwrap(tokenizer.Decode(ids)) : tokenizer.Decode(ids);
}

Batch Replica::Pack(const MicroBatch& examples, int64_t step) const {
  const uint64_t key = RandomKey(settings.train.seed, RandomUse::kDropout, step);
  std::deque<std::vector<int32_t>> ids;
  std::vector<TokenizedExample> tokenized;
  for (const ExampleId id : examples) {
    std::span<const int32_t> source = dataset.examples.Source(id);
    std::span<const int32_t> target = dataset.examples.Target(id);
    CorruptedText redrawn;
    if (corruption && step > 0 && dataset.examples.Record(id).Is(ExampleRecord::kDocument)) {
      redrawn =
          corruption->Corrupt(corruption->Restore(source, target),
                              HashWords({RandomKey(settings.train.seed, RandomUse::kSpans, step),
                                         static_cast<uint64_t>(id)}));
      source = redrawn.source;
      target = redrawn.target;
    }
    tokenized.push_back({ids.emplace_back(ModelIds(source)), ids.emplace_back(ModelIds(target)),
                         HashWords({key, static_cast<uint64_t>(id)})});
  }
  const double rate = settings.model.dropout.value_or(pretrained.spec().dropout.rate);
  return model->Pack(tokenized, step == 0 ? 0 : rate);
}

double Replica::TargetBytes(ExampleId id) const {
  const ExampleRecord& record = dataset.examples.Record(id);
  if (corruption && record.Is(ExampleRecord::kDocument)) return NAN;
  if (!record.Is(ExampleRecord::kTargetCut)) return record.target_bytes;
  return static_cast<double>(tokenizer.Decode(dataset.examples.Target(id)).size());
}

void Replica::RequireFiniteWeights() const {
  // Copies of other ranks' rows may hold whatever an aborted collective left there.
  std::vector<at::Tensor> owned;
  for (const ParameterInfo& info : model->parameters.infos()) {
    if (info.owned.size() > 0) owned.push_back(info.In(model->parameters.weights(), info.owned));
  }
  if (owned.empty() || std::isfinite(SumOfSquares(owned))) return;
  if (loop.step() == 0) FailInvalid("the model's weights are not finite; use a sound copy of it");
  FailInvalid("the weights are not finite after step {}; lower train.learning_rate", loop.step());
}

bool Replica::Passed(const Interval& interval, const v1::StepMetrics& row) const {
  const auto between = [&](double before, double after) {
    // The allowance keeps 0.3 / 0.1 from rounding down to 2.
    return std::floor(after / interval.amount + 1e-9) > std::floor(before / interval.amount + 1e-9);
  };
  if (interval.unit == Interval::Unit::kEpochs)
    return between(plan.EpochsAfter(row.step() - 1), row.epoch());
  const auto every = static_cast<int64_t>(interval.amount);
  if (interval.unit == Interval::Unit::kSteps) return row.step() % every == 0;
  return loop.tokens() / every > (loop.tokens() - row.tokens()) / every;
}

bool Replica::StepsAreDone() const {
  return loop.step() == plan.total_steps() ||
         loop.validations_since_best() >= settings.validation.patience.value_or(INT64_MAX);
}

void Replica::ApplyUpdate() {
  if (!prepared) return;
  optimizer->Step(*prepared);
  prepared.reset();
  place->NoteUpdate();
}

void Replica::Abandon() {
  if (!model) return;
  place->Abandon();
  if (!prepared) model->parameters.ReplaceGradients();
}

std::vector<StateBuffer> Replica::State() const {
  if (!optimizer) return {};
  const Parameters& parameters = model->parameters;
  std::vector<StateBuffer> state = optimizer->State();
  state.insert(state.begin(), {"weights", parameters.weights(), parameters.infos()});
  if (loop.best_step() > 0 && loop.best_step() != loop.step())
    state.push_back({"best", best_weights, parameters.infos()});
  return state;
}

void Replica::AdoptBuffers() {
  if (optimizer) optimizer->StateWasReplaced();
  KeepWeightsIfBest();
}

void Replica::AdoptLoop(const v1::LoopState& state) {
  loop = state;
  if (loop.best_step() > 0 && !best_weights.defined())
    best_weights = at::empty({model->parameters.size()}, model->parameters.weights().dtype());
}

void Replica::KeepWeightsIfBest() {
  if (loop.best_step() > 0 && loop.best_step() == loop.step())
    best_weights.copy_(model->parameters.weights());
}

const at::Tensor& Replica::WeightsOf(int64_t step) const {
  return step == loop.step() ? model->parameters.weights() : best_weights;
}

int64_t Replica::KeptStep() const {
  return settings.validation.keeps_best && loop.best_step() > 0 ? loop.best_step() : loop.step();
}

at::Tensor Replica::UploadKeptWeights() const {
  const at::Tensor& kept = WeightsOf(KeptStep());
  // No step follows, so the gradients' room is free, and a job that could train can also finish.
  return kept.device() == device ? kept : model->parameters.gradients().copy_(kept);
}

}  // namespace muster
