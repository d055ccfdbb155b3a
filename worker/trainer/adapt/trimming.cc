#include "worker/trainer/adapt/trimming.h"

#include <ATen/ops/tensor.h>
#include <spdlog/spdlog.h>

#include "worker/trainer/text/vocabulary_edits.h"
#include "worker/trainer/text/vocabulary_files.h"

namespace muster {
namespace {

std::vector<bool> UsedIds(const Dataset& dataset, int64_t rows, int64_t rules) {
  const ExampleStore& examples = dataset.examples;
  std::vector<bool> used(rows);
  const auto use = [&](std::span<const int32_t> tokens) {
    for (const int32_t token : tokens) used[token] = true;
  };
  for (const Part part : kParts) {
    // The pieces of held-out text would tell the model what to write.
    if (part != Part::kTrain && rules > 1) continue;
    for (const ExampleId id : dataset.parts[part]) {
      use(examples.Prompt(id));
      use(examples.Target(id));
      if (examples.Record(id).Is(ExampleRecord::kChoices))
        std::ranges::for_each(examples.QuestionOf(id).tokens, use);
    }
  }
  examples.ReleasePages();
  return used;
}

}  // namespace

std::vector<int64_t> TrimVocabulary(const Dataset& dataset, const Tokenizer& tokenizer,
                                    int64_t rules, Pretrained& pretrained) {
  const int64_t size = pretrained.spec().vocabulary.size;
  std::set<int64_t> named = pretrained.NamedIds();
  named.insert({tokenizer.end_id(), std::max(tokenizer.unknown_id(), 0)});
  named.erase(named.lower_bound(std::max<int64_t>(size, tokenizer.size())), named.end());
  // Transformers' classes assume the ids of the first few. The first rules moved no named one.
  for (int64_t id = std::min(*named.rbegin(), rules == 1 ? size : 3); id >= 0; --id)
    named.insert(id);
  std::vector<int64_t> kept = IdsToKeep(tokenizer, UsedIds(dataset, size, rules), named);

  // A tokenizer may have added tokens that its model has no row for.
  const at::IntArrayRef rows(kept.data(), std::ranges::lower_bound(kept, size) - kept.begin());
  const PieceVocabulary& old = tokenizer.vocabulary();
  pretrained.ChangeVocabulary(
      {.size = std::ssize(rows),
       .rows = [&](const at::Tensor& old_vd,
                   bool) { return old_vd.index_select(0, at::tensor(rows)); },
       .files = RewrittenFiles(
           WithChanges(ReadTokenizerFiles(pretrained.files()), pretrained.changed_files()), old,
           Trimmed(old, kept), !pretrained.spec().text.Prompts()),
       .new_id = [&](int64_t id) { return TrimmedId(kept, id); }});
  spdlog::info("trimmed the vocabulary from {} pieces to {}", size, rows.size());
  return kept;
}

}  // namespace muster
