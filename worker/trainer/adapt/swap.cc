#include "worker/trainer/adapt/swap.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/scores/words.h"
#include "worker/trainer/adapt/new_rows.h"
#include "worker/trainer/adapt/new_tokenizer.h"

namespace muster {
namespace {

constexpr size_t kMostLearnedBytes = 64'000'000;
constexpr size_t kMostMeasuredBytes = 1'000'000;

// A sample, in an order that mixes the files.
std::vector<std::string> TextsOf(const DataSettings& data, const Dataset& dataset, Part part,
                                 size_t most_bytes) {
  std::vector<std::string> texts;
  for (const ExampleId id :
       Shuffled(dataset.parts[part], RandomKey(data.split_seed, RandomUse::kSplit, 2))) {
    for (std::string_view text :
         {dataset.examples.SourceText(id), dataset.examples.TargetText(id)}) {
      const bool is_last = text.size() >= most_bytes;
      if (is_last) text = text.substr(0, text.find_first_of(" \n", most_bytes));
      if (!text.empty()) texts.emplace_back(text);
      if (is_last) return texts;
      most_bytes -= text.size();
    }
  }
  return texts;
}

FileContents LearnOnce(const SwapInputs& inputs, std::span<const std::string> texts,
                       const Tokenizer& old, const FileContents& old_files, TextSpec text_spec) {
  const int64_t size = inputs.swap.vocab_size;
  Sha256 key;
  key.Update(std::format("tokenizer {} {} {} ", kCacheVersion, size, old.identity()));
  for (const std::string& text : texts) key.Update(std::format("{} {}", text.size(), text));
  return Json::parse(inputs.cache.Remember(key.Finish(), [&] {
    spdlog::info("learning a tokenizer of {} pieces", size);
    return Json(LearnTokenizerFiles(texts, size, old, old_files, text_spec)).dump();
  }));
}

RowRecipe RecipeOf(const SwapInputs& inputs, std::span<const std::string> texts,
                   const Tokenizer& old, const Tokenizer& now, const RowRecipe& shared) {
  if (inputs.swap.init == NewRowInit::kRandom) return SpecialRows(old, now);
  RowRecipe recipe = shared;
  if (inputs.swap.init == NewRowInit::kMean) {
    AddMeans(old, now, recipe);
    return recipe;
  }
  spdlog::info("learning vectors for the new tokens");
  std::vector<std::vector<int32_t>> tokenized;
  for (const std::string& text : texts) tokenized.push_back(now.Encode(text));
  std::vector<std::string> spellings;
  spellings.reserve(now.size());
  for (const PieceVocabulary::Piece& piece : now.vocabulary().pieces)
    spellings.push_back(piece.text);
  AddNeighbours(
      LearnTokenVectors(tokenized, spellings, RandomKey(inputs.seed, RandomUse::kTokenVectors)),
      recipe);
  return recipe;
}

v1::TokenizerSwap Measure(std::span<const std::string> texts, const Tokenizer& old,
                          const Tokenizer& now, const RowRecipe& shared) {
  double words = 0;
  double before = 0;
  double after = 0;
  for (const std::string& text : texts) {
    words += static_cast<double>(IcuWords(text).size());
    before += static_cast<double>(old.Encode(text).size());
    after += static_cast<double>(now.Encode(text).size());
  }
  v1::TokenizerSwap swap;
  swap.set_vocab_size(now.size());
  swap.set_shared_tokens(
      std::ranges::count_if(shared, [](const auto& row) { return !row.empty(); }));
  swap.set_tokens_per_word_before(before / std::max(words, 1.0));
  swap.set_tokens_per_word_after(after / std::max(words, 1.0));
  return swap;
}

}  // namespace

v1::TokenizerSwap SwapTokenizer(const SwapInputs& inputs, Pretrained& pretrained) {
  const TextSpec text_spec = pretrained.spec().text;
  // AutoTokenizer overrules the class that a Qwen2's files name.
  if (pretrained.spec().vocabulary.must_be_tied || pretrained.Config()["model_type"] == "qwen2") {
    FailInvalid(
        "model.swap_tokenizer is not for this family, whose tokenizers Transformers reads by fixed "
        "rules; use model.add_characters and model.trim_vocabulary");
  }
  const FileContents old_files = ReadTokenizerFiles(pretrained.files());
  const Tokenizer old(LoadVocabulary(old_files, inputs.data.reading.rules));
  const Dataset dataset =
      LoadTexts(inputs.data, inputs.files, inputs.cache, {nullptr, inputs.threads, text_spec});
  std::vector<std::string> texts;
  if (!inputs.saved || inputs.needs_rows) {
    texts = TextsOf(inputs.data, dataset, Part::kTrain, kMostLearnedBytes);
    if (texts.empty()) FailInvalid("data.train has no text to learn a tokenizer from; add some");
  }

  Pretrained::NewVocabulary vocabulary{
      .files = inputs.saved ? *inputs.saved : LearnOnce(inputs, texts, old, old_files, text_spec)};
  const Tokenizer now(LoadVocabulary(WithChanges(old_files, vocabulary.files)));
  vocabulary.size = now.size();
  vocabulary.new_id = [&](int64_t id) { return MovedTokenId(id, old, now); };
  // Some configs name a class, which would read the new file by the old rules.
  if (pretrained.Config().contains("tokenizer_class"))
    vocabulary.config["tokenizer_class"] = "PreTrainedTokenizerFast";
  const RowRecipe shared = SharedRows(old, now);
  if (inputs.needs_rows) {
    vocabulary.rows = [&, recipe = RecipeOf(inputs, texts, old, now, shared)](
                          const at::Tensor& old_vd, bool is_head) {
      return MakeRows(recipe, old_vd, RandomKey(inputs.seed, RandomUse::kNewRows, is_head ? 1 : 0));
    };
  }
  pretrained.ChangeVocabulary(vocabulary);

  const Part measured = dataset.parts.validation.empty() ? Part::kTrain : Part::kValidation;
  const v1::TokenizerSwap swap =
      Measure(TextsOf(inputs.data, dataset, measured, kMostMeasuredBytes), old, now, shared);
  spdlog::info(
      "the new tokenizer has {} pieces, {} of them shared; {:.2f} tokens a word, from {:.2f}",
      swap.vocab_size(), swap.shared_tokens(), swap.tokens_per_word_after(),
      swap.tokens_per_word_before());
  return swap;
}

}  // namespace muster
