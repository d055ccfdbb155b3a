#include "worker/trainer/text/vocabulary.h"

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/models/families.h"
#include "common/models/model_files.h"
#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/tokenizer_classes.h"

namespace muster {
namespace {

using nlohmann::json;

void ReadAddedTokens(const FileContents& files, const json& config, PieceVocabulary& vocabulary) {
  const json added = OptionalObject(files, "added_tokens.json");
  for (const auto& [text, id] : added.items()) vocabulary.added_tokens[text].id = id;
  const json by_id = config.value("added_tokens_decoder", json::object());
  for (const auto& [id, token] : by_id.items())
    vocabulary.added_tokens[token.at("content")] = AddedToken(json::parse(id), token);
  vocabulary.added_tokens.erase("");
  for (const auto& [text, token] : vocabulary.added_tokens) {
    RequireShortToken(text);
    if (token.id < 0 || token.id >= 1 << 24)
      FailInvalid("the tokenizer has the id {}; save it again", token.id);
  }
}

// A token that has a name is special, even if the files have it only as a piece.
void ReadNamedTokens(const FileContents& files, const json& config, PieceVocabulary& vocabulary) {
  json names = UsualTokensOf(vocabulary.class_name);
  for (const json& given : {OptionalObject(files, "special_tokens_map.json"), config}) {
    for (const auto& [key, token] : given.items()) {
      if (key.ends_with("_token") && !token.is_boolean())
        names[key] = token.is_object() ? token.at("content") : token;
    }
  }
  for (const auto& [key, text] : names.items()) {
    if (!text.is_string() || text.get<std::string>().empty()) continue;
    vocabulary.named_tokens[key] = text.get<std::string>();
    const auto piece = std::ranges::find(vocabulary.pieces, text.get<std::string>(),
                                         &PieceVocabulary::Piece::text);
    if (piece != vocabulary.pieces.end())
      vocabulary.added_tokens.emplace(piece->text, piece - vocabulary.pieces.begin());
  }
  const std::string end = vocabulary.named_tokens.value("eos_token", "</s>");
  if (!vocabulary.added_tokens.contains(end))
    FailInvalid("the tokenizer has no end-of-sequence token {}; check tokenizer_config.json",
                Quoted(end));
  vocabulary.end_id = vocabulary.added_tokens.at(end).id;
}

std::string ChatTemplateOf(const FileContents& files, const json& config, const std::string& name) {
  const bool is_default = name == "default";
  if (files.contains("chat_template.jinja"))
    return is_default ? files.at("chat_template.jinja") : "";
  const json given = config.value("chat_template", json());
  if (given.is_string()) return is_default ? given : "";
  for (const json& each : given) {
    if (each.at("name") == name) return each.at("template");
  }
  return "";
}

// The first rules split every unigram model's text as T5's, and heeded fewer switches.
void FollowFirstRules(PieceVocabulary& vocabulary) {
  if (vocabulary.kind == PieceVocabulary::Kind::kUnigram) {
    vocabulary.normalizer = CharacterMapIn(vocabulary.normalizer);
    vocabulary.pre_tokenizer = SpacedWords();
    vocabulary.byte_fallback = false;
  }
  vocabulary.fuses_unknown = true;
  for (auto& [text, token] : vocabulary.added_tokens) token.whole_word = token.normalized = false;
}

std::string IdentityOf(const FileContents& files, const std::string& model_type,
                       const std::string& class_name, int64_t rules) {
  Sha256 hash;
  hash.Update(std::format("{} {} {} ", model_type, class_name, rules));
  for (const auto& [name, bytes] : files) {
    if (name == "config.json") continue;
    hash.Update(std::format("{} {} ", name, bytes.size()));
    hash.Update(bytes);
  }
  return hash.Finish();
}

}  // namespace

json SpacedWords() {
  return {{"type", "Sequence"},
          {"pretokenizers", {{{"type", "WhitespaceSplit"}}, MetaspaceStep("always", true)}}};
}

int32_t PieceVocabulary::size() const {
  auto size = static_cast<int32_t>(pieces.size());
  for (const auto& [text, token] : added_tokens) size = std::max(size, token.id + 1);
  return size;
}

IdsByText IndexOf(const PieceVocabulary& vocabulary) {
  IdsByText ids;
  for (int32_t id = 0; id < std::ssize(vocabulary.pieces); ++id)
    ids.emplace(vocabulary.pieces[id].text, id);
  return ids;
}

FileContents ReadTokenizerFiles(std::span<const NamedPath> model_files) {
  FileContents files;
  for (const NamedPath& file : model_files) {
    if (IsTokenizerFile(file.name) || file.name == "config.json")
      files[file.name] = ReadFile(file.path);
  }
  return files;
}

FileContents WithChanges(FileContents files, const FileContents& changes) {
  for (const auto& [name, bytes] : changes) {
    if (IsTokenizerFile(name)) files[name] = bytes;
    if (bytes.empty()) files.erase(name);
  }
  return files;
}

json OptionalObject(const FileContents& files, const std::string& name) {
  return files.contains(name) ? ParseLargeJson(files.at(name), name) : json::object();
}

PieceVocabulary LoadVocabulary(const FileContents& files, int64_t rules) {
  try {
    const json config = OptionalObject(files, "tokenizer_config.json");
    const json model = OptionalObject(files, "config.json");
    const std::string model_type = model.value("model_type", "");
    PieceVocabulary vocabulary = ReadPieces(files, config, TokenizerClassOf(config, model));
    ReadAddedTokens(files, config, vocabulary);
    ReadNamedTokens(files, config, vocabulary);
    FollowTokenizerClass(config, model_type, vocabulary);
    if (rules == 1 && IsFirstFamily(model_type)) FollowFirstRules(vocabulary);
    if (vocabulary.begin_id.value_or(0) < 0)
      FailInvalid("the tokenizer has a negative id; save it again");
    vocabulary.chat_template = ChatTemplateOf(files, config, "default");
    vocabulary.tool_chat_template = ChatTemplateOf(files, config, "tool_use");
    for (const auto& [key, text] :
         config.value(kTrainedWithKey, std::map<std::string, std::string>()))
      vocabulary.trained_with[key] = text;
    vocabulary.identity = IdentityOf(files, model_type, vocabulary.class_name, rules);
    return vocabulary;
  } catch (const json::exception& error) {
    FailInvalid("the tokenizer's files aren't as Transformers writes them ({}); save it again",
                Printable(error.what()));
  }
}

}  // namespace muster
