#include "worker/trainer/adapt/new_tokenizer.h"

#include <algorithm>

#include "common/base/error.h"
#include "worker/trainer/text/bpe_trainer.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/vocabulary_files.h"

namespace muster {
namespace {

using nlohmann::json;

json AddedTokens(const Tokenizer& old) {
  std::map<int32_t, json> by_old_id;
  for (auto [text, token] : KeptTokens(old)) {
    token.whole_word = token.normalized = false;
    by_old_id[token.id] = AddedTokenJson(text, token);
  }
  json tokens = json::array();
  for (auto& [old_id, token] : by_old_id) {
    token["id"] = tokens.size();
    tokens.push_back(token);
  }
  return tokens;
}

json TokenizerJson(std::span<const std::string> texts, int64_t size, const Tokenizer& old,
                   TextSpec text_spec) {
  json file = json::parse(R"({
    "version": "1.0", "truncation": null, "padding": null, "normalizer": null,
    "pre_tokenizer":
      {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": true},
    "post_processor": null,
    "model": {"type": "BPE", "byte_fallback": true, "vocab": {}, "merges": []}})");
  file["decoder"] = ByteFallbackDecoder(/*drops_first_space=*/true);
  json& pieces = file["model"]["vocab"];
  const auto add = [&](const std::string& text) { pieces.emplace(text, pieces.size()); };
  file["added_tokens"] = AddedTokens(old);
  for (const json& token : file["added_tokens"]) add(token["content"]);
  for (int byte = 0; byte < 256; ++byte) add(BytePiece(byte));
  const auto taken = static_cast<int64_t>(pieces.size());
  if (size < taken + 32) {
    FailInvalid(
        "model.swap_tokenizer.vocab_size is {}, and the bytes and this model's special tokens take "
        "{}; raise it to at least {}",
        size, taken, taken + 32);
  }
  const LearnedBpe learned = LearnBpe(texts, size - taken);
  std::ranges::for_each(learned.pieces, add);
  for (const auto& [left, right] : learned.merges)
    file["model"]["merges"].push_back(json::array({left, right}));
  const std::string token(
      old.TextOfAdded(text_spec.Prompts() ? old.vocabulary().begin_id.value_or(-1) : old.end_id()));
  const std::pair<std::string, int32_t> named = {token, pieces.value(token, 0)};
  file["post_processor"] =
      text_spec.Prompts() ? PostProcessor(named, {}) : PostProcessor({}, named);
  return file;
}

// Of a class that takes tokenizer.json as it is, and so has no defaults for its special tokens.
Json TokenizerConfig(const Tokenizer& old, const FileContents& old_files) {
  Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                 {"model_input_names", Json::array({"input_ids", "attention_mask"})},
                 {"clean_up_tokenization_spaces", false}};
  for (const auto& [key, text] : {std::pair("bos_token", "<s>"), std::pair("pad_token", "<pad>"),
                                  std::pair("unk_token", "<unk>")}) {
    if (old.vocabulary().added_tokens.contains(text)) config[key] = text;
  }
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const json given = old_files.contains(name) ? ParseLargeJson(old_files.at(name), name) : json();
    for (const char* key : {"bos_token", "pad_token", "unk_token", "chat_template",
                            "model_max_length", "padding_side", kTrainedWithKey}) {
      if (given.contains(key) && !given[key].is_null())
        config[key] = given[key].contains("content") ? given[key]["content"] : given[key];
    }
  }
  config["eos_token"] = old.TextOfAdded(old.end_id());
  return config;
}

}  // namespace

std::map<std::string, PieceVocabulary::Added> KeptTokens(const Tokenizer& old) {
  std::map<std::string, PieceVocabulary::Added> kept = old.vocabulary().added_tokens;
  const std::vector<int32_t> sentinels = old.Sentinels();
  for (size_t i = 0; i < sentinels.size(); ++i)
    kept[std::format("<extra_id_{}>", i)] = {sentinels[i]};
  return kept;
}

FileContents LearnTokenizerFiles(std::span<const std::string> texts, int64_t size,
                                 const Tokenizer& old, const FileContents& old_files,
                                 TextSpec text_spec) {
  return {{"tokenizer.json", TokenizerJson(texts, size, old, text_spec).dump() + "\n"},
          {"tokenizer_config.json", PrettyJson(TokenizerConfig(old, old_files))},
          {"special_tokens_map.json", ""},
          {"added_tokens.json", ""},
          {"spiece.model", ""},
          {"tokenizer.model", ""},
          {"vocab.json", ""},
          {"merges.txt", ""}};
}

int64_t MovedTokenId(int64_t id, const Tokenizer& old, const Tokenizer& now) {
  const auto& added = now.vocabulary().added_tokens;
  const auto found = added.find(std::string(old.TextOfAdded(static_cast<int32_t>(id))));
  return found == added.end() ? now.end_id() : found->second.id;
}

}  // namespace muster
