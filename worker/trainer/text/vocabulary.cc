#include "worker/trainer/text/vocabulary.h"

#include <absl/strings/escaping.h>
#include <sentencepiece_model.pb.h>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "worker/trainer/text/bpe_rules.h"

namespace muster {
namespace {

using nlohmann::json;

json OptionalObject(const FileContents& files, const std::string& name) {
  return files.contains(name) ? ParseLargeJson(files.at(name), name) : json::object();
}

// The time to match a text, and to find a SentencePiece model's merges, grows with this length.
void RequireShortToken(const std::string& text) {
  constexpr size_t kMaxTokenBytes = 8192;
  if (text.size() <= kMaxTokenBytes) return;
  FailInvalid("the tokenizer's token {} is longer than the limit of {} bytes; remove it",
              Quoted(text), kMaxTokenBytes);
}

PieceVocabulary::Added AddedToken(int32_t id, const json& token) {
  return {id, token.value("special", true), token.value("lstrip", false),
          token.value("rstrip", false)};
}

std::string CharacterMapOf(const json& normalizer) {
  if (!normalizer.is_object()) return "";
  std::string map;
  for (const json& step : normalizer.value("normalizers", json::array({normalizer}))) {
    if (step.value("type", "") != "Precompiled" || step.at("precompiled_charsmap").is_null())
      continue;
    if (!absl::Base64Unescape(step.at("precompiled_charsmap").get<std::string>(), &map)) {
      FailInvalid("tokenizer.json: precompiled_charsmap is not base64; save the tokenizer again");
    }
  }
  return map;
}

std::optional<int32_t> BeginIdOf(const json& processor) {
  if (!processor.is_object()) return std::nullopt;
  for (const json& step : processor.value("processors", json::array({processor}))) {
    if (!step.contains("single") || !step["single"].at(0).contains("SpecialToken")) continue;
    const std::string name = step["single"][0]["SpecialToken"].at("id");
    return step.at("special_tokens").at(name).at("ids").at(0).get<int32_t>();
  }
  return std::nullopt;
}

PieceVocabulary FromTokenizerJson(const json& file) {
  const json& model = file.at("model");
  PieceVocabulary vocabulary;
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "Unigram");
  if (type == "BPE") {
    ReadBpe(file, vocabulary);
  } else if (type == "Unigram") {
    vocabulary.character_map = CharacterMapOf(file.value("normalizer", json()));
    vocabulary.unknown_id = model.at("unk_id");
    for (const json& piece : model.at("vocab")) {
      vocabulary.pieces.push_back({piece.at(0), piece.at(1)});
      RequireShortToken(vocabulary.pieces.back().text);
    }
  } else {
    FailInvalid("tokenizer.json: its type is {}; this version reads Unigram and BPE", Quoted(type));
  }
  for (const json& token : file.value("added_tokens", json::array()))
    vocabulary.added_tokens[token.at("content")] = AddedToken(token.at("id"), token);
  vocabulary.begin_id = BeginIdOf(file.value("post_processor", json()));
  return vocabulary;
}

PieceVocabulary FromSentencePiece(const std::string& name, const std::string& bytes,
                                  const json& config) {
  sentencepiece::ModelProto model;
  if (!model.ParseFromString(bytes) || model.pieces().empty())
    FailInvalid("{} is not a SentencePiece model; download it again (with git, use git-lfs)", name);
  PieceVocabulary vocabulary{.character_map = model.normalizer_spec().precompiled_charsmap()};
  using Piece = sentencepiece::ModelProto::SentencePiece;
  for (const Piece& piece : model.pieces()) {
    const auto id = static_cast<int32_t>(vocabulary.pieces.size());
    RequireShortToken(piece.piece());
    vocabulary.pieces.push_back({piece.piece(), piece.score()});
    if (piece.type() == Piece::UNKNOWN) vocabulary.unknown_id = id;
    if (piece.type() == Piece::UNKNOWN || piece.type() == Piece::CONTROL ||
        piece.type() == Piece::USER_DEFINED) {
      vocabulary.added_tokens[piece.piece()] = {id, piece.type() != Piece::USER_DEFINED};
    }
  }
  const sentencepiece::TrainerSpec& spec = model.trainer_spec();
  if (spec.model_type() == sentencepiece::TrainerSpec::BPE && vocabulary.character_map.empty()) {
    ReadBpe(model, vocabulary);
    if (spec.bos_id() >= 0 && config.value("add_bos_token", true))
      vocabulary.begin_id = spec.bos_id();
    return vocabulary;
  }
  if (spec.model_type() != sentencepiece::TrainerSpec::UNIGRAM)
    FailInvalid("{}: this version reads unigram models, and BPE with no normalisation", name);
  // T5's sentinels follow the pieces, last first. mT5 has none here: they are among its pieces.
  const int sentinels = std::clamp(config.value("extra_ids", 100), 0, 1 << 16);
  for (int i = 0; i < sentinels; ++i) {
    vocabulary.added_tokens.emplace(std::format("<extra_id_{}>", i),
                                    model.pieces_size() + sentinels - 1 - i);
  }
  return vocabulary;
}

PieceVocabulary ReadPieces(const FileContents& files, const json& config) {
  if (files.contains("tokenizer.json"))
    return FromTokenizerJson(OptionalObject(files, "tokenizer.json"));
  for (const char* name : {"spiece.model", "tokenizer.model"}) {
    if (files.contains(name)) return FromSentencePiece(name, files.at(name), config);
  }
  FailInvalid("the model has no tokenizer.json, spiece.model or tokenizer.model");
}

int32_t EndIdOf(const PieceVocabulary& vocabulary, const FileContents& files, const json& config) {
  const json end = config.value(
      "eos_token",
      OptionalObject(files, "special_tokens_map.json").value("eos_token", json("</s>")));
  const std::string text = end.is_object() ? end.at("content") : end;
  if (!vocabulary.added_tokens.contains(text)) {
    FailInvalid("the tokenizer has no end-of-sequence token {}; check tokenizer_config.json",
                Quoted(text));
  }
  return vocabulary.added_tokens.at(text).id;
}

std::string ChatTemplateOf(const FileContents& files, const json& config) {
  if (files.contains("chat_template.jinja")) return files.at("chat_template.jinja");
  const json given = config.value("chat_template", json());
  if (given.is_string()) return given;
  for (const json& each : given) {
    if (each.at("name") == "default") return each.at("template");
  }
  return "";
}

}  // namespace

FileContents ReadTokenizerFiles(std::span<const NamedPath> model_files) {
  FileContents files;
  for (const char* name : kTokenizerFiles) {
    if (const auto path = FindNamed(model_files, name)) files[name] = ReadFile(*path);
  }
  return files;
}

FileContents WithChanges(FileContents files, const FileContents& changes) {
  for (const char* name : kTokenizerFiles) {
    if (!changes.contains(name)) continue;
    files[name] = changes.at(name);
    if (files[name].empty()) files.erase(name);
  }
  return files;
}

PieceVocabulary LoadVocabulary(const FileContents& files) {
  try {
    const json config = OptionalObject(files, "tokenizer_config.json");
    PieceVocabulary vocabulary = ReadPieces(files, config);
    const json added = OptionalObject(files, "added_tokens.json");
    for (const auto& [text, id] : added.items()) vocabulary.added_tokens[text].id = id;
    const json by_id = config.value("added_tokens_decoder", json::object());
    for (const auto& [id, token] : by_id.items())
      vocabulary.added_tokens[token.at("content")] = AddedToken(json::parse(id), token);
    vocabulary.added_tokens.erase("");
    for (const auto& [text, token] : vocabulary.added_tokens) RequireShortToken(text);
    vocabulary.end_id = EndIdOf(vocabulary, files, config);
    vocabulary.chat_template = ChatTemplateOf(files, config);
    if (vocabulary.begin_id.value_or(0) < 0)
      FailInvalid("the tokenizer has a negative id; save it again");

    const std::string model_type = OptionalObject(files, "config.json").value("model_type", "");
    if (vocabulary.bpe) FollowTokenizerClass(config, model_type, *vocabulary.bpe);
    Sha256 hash;
    hash.Update(model_type);
    for (const auto& [name, bytes] : files) {
      if (name == "config.json") continue;
      hash.Update(std::format("{} {} ", name, bytes.size()));
      hash.Update(bytes);
    }
    vocabulary.identity = hash.Finish();
    return vocabulary;
  } catch (const json::exception& error) {
    FailInvalid("the tokenizer's files aren't as Transformers writes them ({}); save it again",
                Printable(error.what()));
  }
}

}  // namespace muster
