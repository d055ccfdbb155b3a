#include "worker/trainer/data/dataset.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "worker/trainer/data/account.h"
#include "worker/trainer/data/job_reading.h"
#include "worker/trainer/data/selection.h"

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
  uint32_t flags = 0;
  dataset.examples.Scan([&](ExampleId, const ExampleRecord& record) { flags |= record.flags; });
  const bool lacks_text = names_text && (flags & ExampleRecord::kDocument) == 0;
  if (!lacks_text && (!names_choices || (flags & ExampleRecord::kChoices) != 0)) return;
  FailInvalid("data.{} names columns that no file has; correct it, or remove it",
              lacks_text ? "text" : "choices");
}

// Empty unless scores need to tell it from others. A full path would tell of its author's machine.
std::string NameAsTestSet(const DataSettings& data, const PlacedSource& placed) {
  if (!placed.corpus->name.empty() || data.parts[placed.part].corpora.size() < 2)
    return placed.corpus->name;
  const fs::path path = Split(placed.corpus->path, kPairArrow).at(0);
  const bool leaves = path.is_absolute() || *path.begin() == ".." || *path.begin() == "~";
  return leaves ? path.filename().string() : path.string();
}

void AddToReport(const ReadReport& own, bool first_part, ReadReport& all) {
  if (all.schema.empty()) all.schema = own.schema;
  if (all.first_skipped.empty()) all.first_skipped = own.first_skipped;
  all.skipped_rows += own.skipped_rows;
  if (!first_part) return;
  all.source_languages.insert(own.source_languages.begin(), own.source_languages.end());
  all.target_languages.insert(own.target_languages.begin(), own.target_languages.end());
  all.prefixes.insert(own.prefixes.begin(), own.prefixes.end());
}

[[noreturn]] void FailEmptyPart(const PlacedSource& first, const ReadReport& report) {
  if (!report.first_skipped.empty())
    FailInvalid("every row is bad, such as {}", report.first_skipped);
  if (!report.left_out.empty())
    FailInvalid("{} has only rows {}; add others", first.source.file.name,
                report.left_out.begin()->first);
  FailInvalid("{} has no rows; add some", first.source.file.name);
}

}  // namespace

Dataset LoadDataset(const DataSettings& data, const ByPart<std::vector<NamedPath>>& files,
                    const DataCache& cache, const TokenizerOptions& options) {
  std::vector<PlacedSource> sources = SourcesOf(data, files, RowUseOf(data, options));
  const Json trained_with =
      options.tokenizer == nullptr ? Json() : options.tokenizer->vocabulary().trained_with;
  Dataset dataset{.warnings =
                      DecideReading(data, trained_with.is_object() ? trained_with : Json::object(),
                                    cache, sources)};
  std::vector<Fate> fates;
  std::vector<ReadReport> reports;
  for (const Part part : kParts) {
    const size_t first = reports.size();
    for (const PlacedSource& placed : sources) {
      if (placed.part != part) continue;
      const CachedSource set = cache.Get(placed.source, *placed.data, placed.use, options);
      dataset.examples.Add(
          cache.store(), set,
          {placed.source.file.name, NameAsTestSet(data, placed), placed.corpus->weight});
      AddToReport(reports.emplace_back(set.report), first == 0, dataset.report);
    }
    if (first < reports.size() && dataset.examples.size() == std::ssize(fates))
      FailEmptyPart(sources[first], reports[first]);
    fates.resize(dataset.examples.size(), FateOf(part));
  }
  dataset.reading = DescribeReading(sources, reports);
  std::ranges::move(WarnOfReading(sources, reports), std::back_inserter(dataset.warnings));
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

std::string CompareWithNewestRules(const DataSettings& data,
                                   const ByPart<std::vector<NamedPath>>& files,
                                   const DataCache& cache, const TokenizerOptions& options) {
  if (data.reading.rules == kNewestRules) return "";
  const auto hashes_of = [](const Dataset& dataset, Part part) {
    std::vector<uint64_t> hashes;
    for (const ExampleId id : dataset.parts[part])
      hashes.push_back(dataset.examples.Record(id).hash);
    dataset.examples.ReleasePages();
    return hashes;
  };
  const Dataset before = LoadTexts(data, files, cache, options);
  std::string change;
  try {
    const Dataset now = LoadTexts(UnderNewestRules(data), files, cache, options);
    if (std::ranges::all_of(
            kParts, [&](Part part) { return hashes_of(before, part) == hashes_of(now, part); }))
      return "";
    change = now.reading != before.reading || now.examples.size() != before.examples.size()
                 ? std::format("{}, with {} in place of {}", now.reading,
                               Count(now.examples.size(), "example"), before.examples.size())
                 : "its examples would have other text, or be split so that no sentence is on both "
                   "sides";
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInvalid) throw;
    change = error.what();
  }
  return std::format(
      "this job goes on with the examples, the split and the vocabulary that it began with, but "
      "its "
      "data is now read differently: {}. For that reading, submit it as a new job",
      change);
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
