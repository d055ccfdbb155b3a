#include "worker/trainer/adapt/extension.h"

#include <spdlog/spdlog.h>

#include <set>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "worker/trainer/adapt/new_rows.h"
#include "worker/trainer/data/summary.h"
#include "worker/trainer/text/languages.h"
#include "worker/trainer/text/vocabulary_edits.h"
#include "worker/trainer/text/vocabulary_files.h"

namespace muster {
namespace {

std::set<std::string> FindUnknownCharacters(const Dataset& dataset, const Tokenizer& tokenizer) {
  std::set<std::string> unknown;
  for (const TextRole role : {TextRole::kInput, TextRole::kOutput})
    unknown.merge(UnknownCharactersIn(dataset.examples, dataset.parts.train, tokenizer, role));
  return unknown;
}

std::set<std::string> UnknownCharacters(const ExtensionInputs& inputs, const Tokenizer& tokenizer,
                                        TextSpec text) {
  if (!inputs.settings.model.add_characters) return {};
  const Dataset dataset =
      LoadTexts(inputs.settings.data, inputs.files, inputs.cache, {nullptr, inputs.threads, text});
  Sha256 key;
  key.Update(std::format("characters {} {}", HashOf(dataset), tokenizer.identity()));
  return Json::parse(inputs.cache.Remember(
      key.Finish(), [&] { return Json(FindUnknownCharacters(dataset, tokenizer)).dump(); }));
}

// Each new tag, with the old rows that its own starts from.
std::vector<std::pair<std::string, std::vector<RowPart>>> NewTags(const ModelSettings& model,
                                                                  const Tokenizer& tokenizer) {
  const Languages languages(tokenizer.vocabulary());
  std::vector<std::pair<std::string, std::vector<RowPart>>> tags;
  for (const auto& [code, like] : model.add_languages) {
    if (languages.style().place == TagStyle::Place::kNowhere)
      FailInvalid(
          "model.add_languages is for models that name languages by tags, and this one doesn't; "
          "name the language in data.prefix");
    if (languages.ids().contains(code)) {
      spdlog::info("the model already has the language {}, and keeps its embedding", code);
      continue;
    }
    const std::string old =
        languages.Find(like, std::format("the language that {} starts from", code));
    // A model with no tag for it has only its name to go by.
    const std::vector<int32_t> ids = languages.ids().contains(old)
                                         ? std::vector{languages.ids().at(old)}
                                         : tokenizer.Encode(old);
    std::vector<RowPart>& parts =
        tags.emplace_back(languages.TagOf(code), std::vector<RowPart>()).second;
    for (const int32_t id : ids) parts.push_back({id, 1 / static_cast<float>(ids.size())});
  }
  return tags;
}

}  // namespace

void ExtendVocabulary(const ExtensionInputs& inputs, Pretrained& pretrained) {
  const JobSettings& settings = inputs.settings;
  if (!settings.model.ExtendsVocabulary()) return;
  const TextSpec text = pretrained.spec().text;
  const FileContents files = ReadTokenizerFiles(pretrained.files());
  const Tokenizer old(LoadVocabulary(files, settings.data.reading.rules));
  const auto new_tags = NewTags(settings.model, old);
  std::vector<std::string> tags;
  tags.reserve(new_tags.size());
  for (const auto& [tag, parts] : new_tags) tags.push_back(tag);
  const std::set<std::string> characters = UnknownCharacters(inputs, old, text);
  std::vector<std::string> shown(characters.begin(), characters.end());
  shown.resize(std::min<size_t>(shown.size(), 60));
  spdlog::info("adding {} and {}{}{}", Count(std::ssize(tags), "language"),
               Count(std::ssize(characters), "character"), shown.empty() ? "" : ": ",
               Printable(Join(shown, " ")));
  if (tags.empty() && characters.empty()) return;

  const auto [now, old_ids] = Extended(old.vocabulary(), characters, tags);
  // A model may have spare rows after its tokenizer's, and new tokens take those first.
  RowRecipe recipe(std::max(std::ssize(old_ids), pretrained.spec().vocabulary.size));
  for (int32_t id = 0; id < std::ssize(recipe); ++id) {
    const int64_t old_id = id < std::ssize(old_ids) ? old_ids[id] : id;
    if (old_id >= 0) recipe[id] = {{static_cast<int32_t>(old_id)}};
  }
  const Languages languages(now);
  for (const auto& [tag, parts] : new_tags)
    recipe[languages.ids().at(languages.CodeOf(tag))] = parts;
  Pretrained::NewVocabulary vocabulary{
      .size = std::ssize(recipe),
      .files = RewrittenFiles(files, old.vocabulary(), now, !text.Prompts()),
      .new_id = [&](int64_t id) {
        return id < old.size() ? std::ranges::find(old_ids, id) - old_ids.begin() : id;
      }};
  if (inputs.needs_rows) {
    vocabulary.rows = [&](const at::Tensor& old_vd, bool is_head) {
      return MakeRows(recipe, old_vd,
                      RandomKey(settings.train.seed, RandomUse::kNewRows, is_head ? 1 : 0));
    };
  }
  pretrained.ChangeVocabulary(vocabulary);
}

}  // namespace muster
