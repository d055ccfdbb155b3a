#include "worker/trainer/data/dataset.h"

#include <algorithm>

#include "common/base/error.h"
#include "worker/trainer/data/selection.h"
#include "worker/trainer/kernels/hash.h"

namespace muster {
namespace {

RowUse RowUseOf(const DataSettings& data, const TokenizerOptions& options) {
  using enum RowUse::Documents;
  const Objective objective = data.objective;
  const bool predicts = options.text.PredictsDocuments();
  if (options.tokenizer != nullptr &&
      objective == (predicts ? Objective::kSpans : Objective::kText)) {
    FailInvalid("train.objective is {}, which is for {} models; use {}",
                NameIn(kObjectiveNames, objective), predicts ? "encoder-decoder" : "decoder-only",
                predicts ? "text" : "spans");
  }
  RowUse use{data.needs_targets, objective == Objective::kReplies ? kNever : kFirst};
  // Plain text given to mT5 is likelier to be half of a translation job than meant for pretraining.
  if (objective == Objective::kAuto) use.documents = predicts ? kIfNothingElse : kNever;
  return use;
}

void RequireDocuments(const DataSettings& data, const Dataset& dataset) {
  const Objective objective = data.objective;
  if (!data.trains || (objective != Objective::kText && objective != Objective::kSpans)) return;
  if (std::ranges::all_of(dataset.parts.train, [&](ExampleId id) {
        return dataset.examples.Record(id).Is(ExampleRecord::kDocument);
      }))
    return;
  FailInvalid(
      "train.objective is {}, but data.train has inputs and outputs; say what a document is, as in "
      "data: {{text: \"{{target}}\"}}",
      NameIn(kObjectiveNames, objective));
}

// A file that lacks these keys' columns is read in another schema, which would hide a misspelling.
void RequireKeysInUse(const DataSettings& data, const Dataset& dataset) {
  const bool names_text = !data.reading.text.empty() && data.trains;
  const bool names_choices = !data.reading.choices.empty() && data.needs_targets;
  if (!names_text && !names_choices) return;
  int flags = 0;
  dataset.examples.Scan([&](ExampleId, const ExampleRecord& record) { flags |= record.flags; });
  const bool lacks_text = names_text && (flags & ExampleRecord::kDocument) == 0;
  if (!lacks_text && (!names_choices || (flags & ExampleRecord::kChoices) != 0)) return;
  FailInvalid("data.{} names columns that no file has; correct it, or remove it",
              lacks_text ? "text" : "choices");
}

void AddFiles(const DataSettings& data, std::span<const NamedPath> files, const DataCache& cache,
              const TokenizerOptions& options, Dataset& dataset) {
  const ExampleId before = dataset.examples.size();
  std::string first_skipped;
  for (const DataSource& source : SourcesOf(files)) {
    const CachedSource set = cache.Get(source, data.reading, RowUseOf(data, options), options);
    dataset.examples.Add(cache.store(), set);
    if (dataset.report.schema.empty()) {
      dataset.report.schema = set.report.schema;
      dataset.report.prefix = set.report.prefix;
    }
    if (before == 0) {
      dataset.report.source_languages.insert(set.report.source_languages.begin(),
                                             set.report.source_languages.end());
      dataset.report.target_languages.insert(set.report.target_languages.begin(),
                                             set.report.target_languages.end());
    }
    if (first_skipped.empty()) first_skipped = set.report.first_skipped;
    dataset.report.skipped_rows += set.report.skipped_rows;
  }
  if (dataset.report.first_skipped.empty()) dataset.report.first_skipped = first_skipped;
  if (files.empty() || dataset.examples.size() > before) return;
  if (!first_skipped.empty()) FailInvalid("every row is bad, such as {}", first_skipped);
  FailInvalid("{} has no rows; add some", files[0].name);
}

}  // namespace

Dataset LoadDataset(const DataSettings& data, const ByPart<std::vector<NamedPath>>& files,
                    const DataCache& cache, const TokenizerOptions& options) {
  Dataset dataset;
  std::vector<Fate> fates;
  for (const Part part : kParts) {
    AddFiles(data, files[part], cache, options, dataset);
    fates.resize(dataset.examples.size(), FateOf(part));
  }
  SelectExamples(data, std::move(fates), dataset);
  RequireKeysInUse(data, dataset);
  RequireDocuments(data, dataset);
  return dataset;
}

Dataset LoadTexts(DataSettings data, const ByPart<std::vector<NamedPath>>& files,
                  const DataCache& cache, const TokenizerOptions& options) {
  data.min_source_tokens = data.min_target_tokens = 0;
  data.max_length_ratio.reset();
  return LoadDataset(data, files, cache, {nullptr, options.threads, options.text});
}

std::string HashOf(const Dataset& dataset) {
  Sha256 hash;
  hash.Update(dataset.examples.hashes());
  for (const auto* part : {&dataset.parts.train, &dataset.parts.validation, &dataset.parts.test}) {
    hash.Update(std::to_string(part->size()));
    hash.Update({reinterpret_cast<const char*>(part->data()), std::span(*part).size_bytes()});
  }
  return hash.Finish();
}

std::vector<ExampleId> TestedExamples(const DataSettings& data, const Dataset& dataset) {
  const std::optional<Part> part = data.tested;
  if (!part) return {};
  return SampleOf(dataset.parts[*part], data.most_tested, data);
}

TestKind TestKindOf(const ExampleRecord& record) {
  if (record.Is(ExampleRecord::kDocument)) return TestKind::kDocuments;
  return record.Is(ExampleRecord::kChoices) ? TestKind::kChoices : TestKind::kGeneration;
}

std::vector<ExampleId> Shuffled(std::vector<ExampleId> ids, uint64_t key) {
  for (size_t left = ids.size(); left > 1; --left)
    std::swap(ids[left - 1], ids[HashWords({key, left}) % left]);
  return ids;
}

std::vector<ExampleId> SampleOf(std::vector<ExampleId> ids, int64_t size,
                                const DataSettings& data) {
  if (std::ssize(ids) <= size) return ids;
  // Files are often sorted by language, so their first rows would be no fair sample.
  ids = Shuffled(std::move(ids), RandomKey(data.split_seed, RandomUse::kSplit, 1));
  ids.resize(size);
  std::ranges::sort(ids);
  return ids;
}

}  // namespace muster
