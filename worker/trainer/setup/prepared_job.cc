#include "worker/trainer/setup/prepared_job.h"

#include <ATen/Parallel.h>
#include <ATen/ops/tensor.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <deque>

#include "common/base/text.h"
#include "common/models/model_files.h"
#include "worker/trainer/adapt/swap.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/setup/fitness.h"
#include "worker/trainer/text/trimming.h"

namespace muster {
namespace {

std::optional<v1::TokenizerSwap> SwapIfAsked(const LocalJob& job, Pretrained& pretrained) {
  if (!job.settings.model.swap_tokenizer) return std::nullopt;
  SwapInputs inputs{*job.settings.model.swap_tokenizer,
                    job.settings.data,
                    job.settings.train.seed,
                    job.data,
                    DataCache(job.cache),
                    at::get_num_threads()};
  inputs.needs_rows = job.StartsFromModel() && !job.settings.model.random_init;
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

}  // namespace

Preparation PrepareJob(const LocalJob& local) {
  const JobSettings& settings = local.settings;
  auto job = std::make_unique<PreparedJob>(settings, Pretrained(local.model));
  job->swap = SwapIfAsked(local, job->pretrained);
  job->tokenizer = std::make_unique<Tokenizer>(LoadVocabulary(
      WithChanges(ReadTokenizerFiles(local.model), job->pretrained.changed_files())));
  const Tokenizer& tokenizer = *job->tokenizer;
  const TextSpec text = job->pretrained.spec().text;
  job->dataset = LoadDataset(settings.data, local.data, DataCache(local.cache),
                             {&tokenizer, at::get_num_threads(), text});
  job->data_sha256 = HashOf(job->dataset);
  if (text.Prompts()) job->prompting.emplace(tokenizer, settings.data.reading.chat_format);
  if (!text.PredictsDocuments() && !tokenizer.Sentinels().empty())
    job->corruption.emplace(tokenizer);
  job->plan = StepPlan(job->dataset, settings.data, settings.train);
  // Before trimming, which relies on every token having a row.
  job->warnings = CheckFitness(*job);
  job->kept_ids = TrimIfAsked(local, job->dataset, tokenizer, job->pretrained);
  for (const auto& [reason, count] : job->dataset.dropped)
    spdlog::info("left out {}: {}", Count(count, "example"), reason);
  TensorMap weights = job->pretrained.TakeWeights();
  return {std::move(job), std::move(weights)};
}

std::vector<int32_t> PreparedJob::ModelIds(std::span<const int32_t> tokens) const {
  std::vector<int32_t> ids(tokens.begin(), tokens.end());
  if (kept_ids.empty()) return ids;
  for (int32_t& id : ids) id = static_cast<int32_t>(TrimmedId(kept_ids, id));
  return ids;
}

std::string PreparedJob::Decode(std::span<const int32_t> model_ids) const {
  std::vector<int32_t> ids;
  for (const int32_t id : model_ids)
    ids.push_back(kept_ids.empty() ? id : static_cast<int32_t>(kept_ids[id]));
  return prompting ? prompting->Unwrap(tokenizer->Decode(ids)) : tokenizer->Decode(ids);
}

std::vector<MicroBatch> PreparedJob::OwnShare(RankPlace& place,
                                              std::span<const ExampleId> examples) const {
  std::vector<MicroBatch> batches =
      ShareOf(dataset.examples, examples, place.coordinate(), settings.train.micro_batch_tokens);
  batches.resize(place.Passes(std::ssize(batches)));
  return batches;
}

Batch PreparedJob::Pack(const Model& model, const MicroBatch& examples, int64_t step) const {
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
  return model.Pack(tokenized, step == 0 ? 0 : rate);
}

double PreparedJob::TargetBytes(ExampleId id) const {
  const ExampleRecord& record = dataset.examples.Record(id);
  if (corruption && record.Is(ExampleRecord::kDocument)) return NAN;
  if (!record.Is(ExampleRecord::kTargetCut)) return record.target_bytes;
  return static_cast<double>(tokenizer->Decode(dataset.examples.Target(id)).size());
}

}  // namespace muster
