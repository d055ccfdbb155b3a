#include "worker/trainer/text/vocabulary_files.h"

#include <sentencepiece_model.pb.h>

#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/tokenizer_classes.h"

namespace muster {
namespace {

using nlohmann::json;

// With the added tokens, which may have no piece.
IdsByText AllIdsOf(const PieceVocabulary& vocabulary) {
  IdsByText ids = IndexOf(vocabulary);
  for (const auto& [text, token] : vocabulary.added_tokens) ids[text] = token.id;
  return ids;
}

json PieceIds(const PieceVocabulary& vocabulary) {
  json ids = json::object();
  for (size_t id = 0; id < vocabulary.pieces.size(); ++id) {
    if (const std::string& text = vocabulary.pieces[id].text; !text.empty()) ids.emplace(text, id);
  }
  return ids;
}

json ModelJson(const PieceVocabulary& vocabulary) {
  const std::vector<PieceVocabulary::Piece>& pieces = vocabulary.pieces;
  json model = {{"byte_fallback", vocabulary.byte_fallback}};
  if (vocabulary.kind == PieceVocabulary::Kind::kUnigram) {
    model.update(
        {{"type", "Unigram"}, {"unk_id", vocabulary.unknown_id}, {"vocab", json::array()}});
    for (const auto& [text, score] : pieces) model["vocab"].push_back(json::array({text, score}));
    return model;
  }
  const bool has_unknown = vocabulary.unknown_id >= 0 && vocabulary.unknown_id < std::ssize(pieces);
  model.update({{"type", "BPE"},
                {"unk_token", has_unknown ? json(pieces[vocabulary.unknown_id].text) : json()},
                {"fuse_unk", vocabulary.fuses_unknown},
                {"ignore_merges", vocabulary.whole_words},
                {"vocab", PieceIds(vocabulary)},
                {"merges", json::array()}});
  for (const PieceVocabulary::Merge& merge : vocabulary.merges)
    model["merges"].push_back(json::array({pieces[merge.left].text, pieces[merge.right].text}));
  return model;
}

// A post-processor and the padding have both the text and the id of each of their tokens.
void Renumber(json& node, const IdsByText& ids) {
  const auto renumber = [&](const json& text, json& id) {
    if (text.is_string() && ids.contains(text.get<std::string>()))
      id = ids.at(text.get<std::string>());
  };
  if (node.is_array() && node.size() == 2 && node[1].is_number()) renumber(node[0], node[1]);
  if (node.contains("pad_id")) renumber(node["pad_token"], node["pad_id"]);
  for (size_t i = 0; node.contains("ids") && i < node["tokens"].size(); ++i)
    renumber(node["tokens"][i], node["ids"][i]);
  if (!node.is_structured()) return;
  for (json& child : node) Renumber(child, ids);
}

// For a tokenizer that came in other files.
json NewTokenizerJson(const PieceVocabulary& vocabulary, bool ends_each) {
  const auto named = [&](std::optional<int32_t> id) {
    for (const auto& [text, token] : vocabulary.added_tokens) {
      if (token.id == id) return std::pair(text, token.id);
    }
    return std::pair(std::string(), 0);
  };
  const std::string steps = vocabulary.pre_tokenizer.dump();
  const bool adds_space = steps.find("always") != steps.npos || steps.find("first") != steps.npos;
  return {{"version", "1.0"},
          {"post_processor",
           PostProcessor(named(vocabulary.begin_id), named(ends_each ? vocabulary.end_id : -1))},
          {"decoder", steps.find("ByteLevel") != steps.npos ? ByteLevelStep(true, true)
                                                            : ByteFallbackDecoder(adds_space)}};
}

std::string TokenizerJsonOf(const FileContents& files, const PieceVocabulary& now,
                            const std::map<int32_t, json>& added, bool ends_each) {
  json file = files.contains("tokenizer.json") ? OptionalObject(files, "tokenizer.json")
                                               : NewTokenizerJson(now, ends_each);
  const IdsByText ids = AllIdsOf(now);
  for (const char* key : {"post_processor", "padding"}) Renumber(file[key], ids);
  file["normalizer"] = now.normalizer;
  file["pre_tokenizer"] = now.pre_tokenizer;
  file["model"] = ModelJson(now);
  file["added_tokens"] = json::array();
  for (const auto& [id, token] : added) file["added_tokens"].push_back(token);
  return file.dump() + "\n";
}

// Transformers 4 and 5 list the special tokens that have no name under different keys.
void ListNewTags(const PieceVocabulary& old, const PieceVocabulary& now,
                 const std::map<int32_t, json>& added, json& config) {
  if (old.added_tokens.size() == now.added_tokens.size()) return;
  json listed = json::array();
  for (const auto& [id, token] : added) {
    const std::string text = token["content"];
    if (token["special"] && std::ranges::count(now.named_tokens, Json(text)) == 0)
      listed.push_back(text);
  }
  if (config.value("extra_special_tokens", json()).is_array()) config.erase("extra_special_tokens");
  config["additional_special_tokens"] = listed;
}

}  // namespace

FileContents RewrittenFiles(const FileContents& files, const PieceVocabulary& old,
                            const PieceVocabulary& now, bool ends_each) {
  std::map<int32_t, json> added;
  for (const auto& [text, token] : now.added_tokens) added[token.id] = AddedTokenJson(text, token);
  FileContents changes;
  json config = OptionalObject(files, "special_tokens_map.json");
  config.update(OptionalObject(files, "tokenizer_config.json"));
  config["added_tokens_decoder"] = json::object();
  for (auto [id, token] : added) {
    token.erase("id");
    config["added_tokens_decoder"][std::to_string(id)] = token;
  }
  ListNewTags(old, now, added, config);
  for (auto& [key, token] : config.items()) {
    if (key.ends_with("_token") && token.is_object()) token["__type"] = "AddedToken";
  }
  changes["tokenizer_config.json"] = config.dump(2) + "\n";
  // The config now says all that these two did.
  for (const char* name : {"added_tokens.json", "special_tokens_map.json"}) changes[name] = "";

  if (now.kind == PieceVocabulary::Kind::kSentencePiece) {
    changes["vocab.json"] = PieceIds(now).dump(2) + "\n";
    const std::vector<std::string> names = SentencePieceFilesOf(now.class_name);
    for (size_t i = 0; i < names.size(); ++i) changes[names[i]] = now.sentencepiece_models.at(i);
  } else if (now.kind != PieceVocabulary::Kind::kBytes) {
    changes["tokenizer.json"] = TokenizerJsonOf(files, now, added, ends_each);
    for (const char* name : {"vocab.json", "merges.txt"}) changes[name] = "";
    // New pieces would take the ids that a slow tokenizer gives its added tokens.
    for (const char* name : {"spiece.model", "tokenizer.model", "sentencepiece.bpe.model"}) {
      if (files.contains(name))
        changes[name] = now.pieces.size() > old.pieces.size()
                            ? ""
                            : WithoutLostPieces(files.at(name), old, now);
    }
  }
  std::erase_if(changes, [&](const auto& change) {
    return change.second.empty() && !files.contains(change.first);
  });
  return changes;
}

std::string WithoutLostPieces(const std::string& model, const PieceVocabulary& old,
                              const PieceVocabulary& now) {
  sentencepiece::ModelProto parsed = ParseSentencePiece("a file of the tokenizer", model);
  const IdsByText before = IndexOf(old);
  const IdsByText after = AllIdsOf(now);
  const auto pieces = std::move(*parsed.mutable_pieces());
  parsed.clear_pieces();
  for (const auto& piece : pieces) {
    if (after.contains(piece.piece()) || !before.contains(piece.piece()))
      *parsed.add_pieces() = piece;
  }
  parsed.mutable_trainer_spec()->set_vocab_size(parsed.pieces_size());
  parsed.clear_self_test_data();
  return parsed.SerializeAsString();
}

std::string AsSentencePieceModel(const PieceVocabulary& vocabulary) {
  using Piece = sentencepiece::ModelProto::SentencePiece;
  sentencepiece::ModelProto model;
  model.mutable_trainer_spec()->set_model_type(sentencepiece::TrainerSpec::BPE);
  model.mutable_trainer_spec()->set_byte_fallback(true);
  model.mutable_normalizer_spec()->set_name("identity");
  model.mutable_normalizer_spec()->set_remove_extra_whitespaces(false);
  const auto add = [&](const std::string& text, Piece::Type type) {
    Piece& piece = *model.add_pieces();
    piece.set_piece(text);
    piece.set_type(type);
    piece.set_score(-static_cast<float>(model.pieces_size()));  // The earlier merge goes first.
  };
  for (const auto& [text, score] : vocabulary.pieces) {
    const auto added = vocabulary.added_tokens.find(text);
    if (model.pieces_size() == vocabulary.unknown_id) {
      add(text, Piece::UNKNOWN);
    } else if (added != vocabulary.added_tokens.end()) {
      add(text, added->second.special ? Piece::CONTROL : Piece::USER_DEFINED);
    } else {
      add(text, text.size() == 6 && text.starts_with("<0x") ? Piece::BYTE : Piece::NORMAL);
    }
  }
  // The library wants one, though with bytes to fall back on it is never used.
  if (vocabulary.unknown_id < 0) add("<never unknown>", Piece::UNKNOWN);
  return model.SerializeAsString();
}

json AddedTokenJson(const std::string& text, const PieceVocabulary::Added& token) {
  return {{"id", token.id},
          {"content", text},
          {"single_word", token.whole_word},
          {"lstrip", token.strips_left},
          {"rstrip", token.strips_right},
          {"normalized", token.normalized},
          {"special", token.special}};
}

json ByteFallbackDecoder(bool drops_first_space) {
  json steps = {{{"type", "Replace"}, {"pattern", {{"String", kSpaceMark}}}, {"content", " "}},
                {{"type", "ByteFallback"}},
                {{"type", "Fuse"}}};
  if (drops_first_space)
    steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"type", "Sequence"}, {"decoders", steps}};
}

json PostProcessor(const std::pair<std::string, int32_t>& before,
                   const std::pair<std::string, int32_t>& after) {
  if (before.first.empty() && after.first.empty()) return nullptr;
  json processor = {{"type", "TemplateProcessing"}};
  for (const auto& [form, text] :
       {std::pair("single", "A"), std::pair("pair", "A"), std::pair("pair", "B")}) {
    json& steps = processor[form];
    const auto add = [&](const std::string& token, int32_t id) {
      if (token.empty()) return;
      steps.push_back({{"SpecialToken", {{"id", token}, {"type_id", 0}}}});
      processor["special_tokens"][token] = {
          {"id", token}, {"ids", json::array({id})}, {"tokens", json::array({token})}};
    };
    add(before.first, before.second);
    steps.push_back({{"Sequence", {{"id", text}, {"type_id", 0}}}});
    add(after.first, after.second);
  }
  return processor;
}

}  // namespace muster
