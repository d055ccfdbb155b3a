#include "worker/trainer/setup/prepared_job.h"

#include <ATen/Parallel.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <deque>

#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "worker/trainer/adapt/extension.h"
#include "worker/trainer/adapt/swap.h"
#include "worker/trainer/adapt/trimming.h"
#include "worker/trainer/setup/exported_settings.h"
#include "worker/trainer/setup/fitness.h"
#include "worker/trainer/text/vocabulary_edits.h"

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

std::unique_ptr<Tokenizer> TokenizerOf(const LocalJob& local, const Pretrained& pretrained) {
  return std::make_unique<Tokenizer>(
      LoadVocabulary(WithChanges(ReadTokenizerFiles(local.model), pretrained.changed_files()),
                     local.settings.data.reading.rules));
}

}  // namespace

std::unique_ptr<Tokenizer> PrepareTokenizer(const LocalJob& local, Pretrained& pretrained) {
  // Trimming reads the rows that are added, wherever the weights come from in the end.
  const bool needs_rows = local.StartsFromModel() || local.settings.model.trim_vocabulary;
  ExtendVocabulary(
      {local.settings, local.data, DataCache(local.cache), at::get_num_threads(), needs_rows},
      pretrained);
  return TokenizerOf(local, pretrained);
}

Dataset LoadAndTrim(const LocalJob& local, int threads, Pretrained& pretrained,
                    std::unique_ptr<Tokenizer>& tokenizer, std::vector<int64_t>& kept_ids) {
  const DataSettings& data = local.settings.data;
  const auto load = [&] {
    return LoadDataset(data, local.data, DataCache(local.cache),
                       {tokenizer.get(), threads, pretrained.spec().text});
  };
  Dataset dataset = load();
  if (!local.settings.model.trim_vocabulary) return dataset;
  RequireRowsFor(Summarize(data, dataset), pretrained.spec());
  kept_ids = TrimVocabulary(dataset, *tokenizer, data.reading.rules, pretrained);
  if (data.reading.FirstRules()) return dataset;
  // Held-out text is then spelled with the pieces that are left, as the export will spell it.
  kept_ids.clear();
  tokenizer = TokenizerOf(local, pretrained);
  return load();
}

std::vector<int32_t> EndTokensOf(const Tokenizer& tokenizer, const Prompting* prompting) {
  if (prompting == nullptr) return {tokenizer.end_id()};
  return {prompting->end_token(), tokenizer.end_id()};
}

SearchOptions SearchOptionsFor(const JobSettings& settings, const Pretrained& pretrained,
                               std::vector<int32_t> ends, bool own_defaults) {
  const TransformerSpec& spec = pretrained.spec();
  const Json& config = pretrained.generation_config();
  SearchOptions options = SearchOptionsOf(
      settings.generation, own_defaults ? config : Json::object(), spec.vocabulary.size);
  if (settings.data.reading.rules == 1) ends.resize(1);
  if (settings.data.reading.rules > 1 && spec.text.Prompts())
    std::ranges::copy(EndTokensIn(config, spec.vocabulary.size), std::back_inserter(ends));
  options.end_tokens.clear();
  for (const int32_t token : ends) {
    if (std::ranges::count(options.end_tokens, token) == 0) options.end_tokens.push_back(token);
  }
  return options;
}

Preparation PrepareJob(const LocalJob& local) {
  auto job = std::make_unique<PreparedJob>(local.settings, Pretrained(local.model));
  JobSettings& settings = job->settings;
  Pretrained& pretrained = job->pretrained;
  job->origin = {local.model_folder.empty() ? settings.model.from : local.model_folder.string(),
                 local.model_commit};
  if (const auto& adapter = pretrained.adapter(); adapter && settings.model.lora)
    adapter->Continue(*settings.model.lora);
  job->swap = SwapIfAsked(local, pretrained);
  job->tokenizer = PrepareTokenizer(local, pretrained);
  job->dataset =
      LoadAndTrim(local, at::get_num_threads(), pretrained, job->tokenizer, job->kept_ids);
  const Tokenizer& tokenizer = *job->tokenizer;
  const TextSpec text = pretrained.spec().text;
  job->reading_change = CompareWithNewestRules(settings.data, local.data, DataCache(local.cache),
                                               {nullptr, at::get_num_threads(), text});
  if (local.score_tokenizer) job->score_pieces = LoadPieceSplitter(*local.score_tokenizer);
  job->data_sha256 = HashOf(job->dataset);
  if (text.Prompts()) job->prompting.emplace(tokenizer, settings.data.reading);
  if (!text.PredictsDocuments() && !tokenizer.Sentinels().empty())
    job->corruption.emplace(tokenizer);
  job->plan = StepPlan(job->dataset, settings.data, settings.train);
  const DataSummary summary =
      Summarize(settings.data, job->dataset, settings.scores.form, &tokenizer);
  if (job->kept_ids.empty()) RequireRowsFor(summary, pretrained.spec());
  job->search = SearchOptionsFor(
      settings, pretrained,
      job->ModelIds(EndTokensOf(tokenizer, job->prompting ? &*job->prompting : nullptr)),
      !IsFirstFamily(pretrained.Config().value("model_type", "")));
  job->warnings = CheckFitness(*job, summary);
  if (settings.Trains()) pretrained.ChangeFiles(ExportedSettings(*job, summary));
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
  // An end token needn't be a special one.
  if (!model_ids.empty() && std::ranges::count(search.end_tokens, model_ids.back()) > 0)
    model_ids = model_ids.first(model_ids.size() - 1);
  for (const int32_t id : model_ids)
    ids.push_back(kept_ids.empty() ? id : static_cast<int32_t>(kept_ids[id]));
  return prompting ? prompting->Unwrap(tokenizer->Decode(ids)) : tokenizer->Decode(ids);
}

Opening PreparedJob::OpeningOf(ExampleId id) const {
  const TagStyle& style = tokenizer->vocabulary().tags;
  return style.IsOnEachSide() ? muster::OpeningOf(style, ModelIds(dataset.examples.Target(id)))
                              : Opening();
}

std::vector<MicroBatch> PreparedJob::OwnShare(RankPlace& place,
                                              std::span<const ExampleId> examples) const {
  const MeshCoordinate& own = place.coordinate();
  const int64_t limit = settings.train.micro_batch_tokens;
  std::vector<MicroBatch> batches =
      ShareOf(dataset.examples, examples, place.by_parcel() ? MeshCoordinate() : own, limit);
  // A GPU's bits depend on the batch, so then ranks take turns at those that one rank would have.
  if (place.by_parcel()) {
    const std::vector<MicroBatch> all = std::exchange(batches, {});
    for (size_t i = own.rank; i < all.size(); i += own.ranks) batches.push_back(all[i]);
  }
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
                         HashWords({key, static_cast<uint64_t>(id)}), OpeningOf(id).start});
  }
  StepDropout dropout{pretrained.spec().dropout.With(settings.model.dropout), key};
  if (settings.model.lora) dropout.rates.adapter = settings.model.lora->dropout;
  Batch batch = model.Pack(tokenized, step == 0 ? StepDropout() : dropout);
  batch.has_parcels = settings.train.SumsByParcel();
  return batch;
}

double PreparedJob::TargetBytes(ExampleId id) const {
  const ExampleRecord& record = dataset.examples.Record(id);
  if (corruption && record.Is(ExampleRecord::kDocument)) return NAN;
  if (!record.Is(ExampleRecord::kTargetCut)) return record.target_bytes;
  return static_cast<double>(tokenizer->Decode(dataset.examples.Target(id)).size());
}

}  // namespace muster
