#include "worker/trainer/text/piece_files.h"

#include <absl/strings/escaping.h>
#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <numeric>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/spelling.h"
#include "worker/trainer/text/tokenizer_classes.h"

namespace muster {
namespace {

using nlohmann::json;
using Kind = PieceVocabulary::Kind;
using SentencePiece = sentencepiece::ModelProto::SentencePiece;

// The pieces are kept by id, so a gap in the ids takes memory too.
void ReadIds(const json& ids_by_text, PieceVocabulary& vocabulary) {
  const int64_t id_limit = std::min<int64_t>(std::ssize(ids_by_text) + (1 << 20), 1 << 24);
  for (const auto& [text, number] : ids_by_text.items()) {
    const int64_t id = number;
    if (id < 0 || id >= id_limit) {
      FailInvalid("the tokenizer: {} has the id {}, far outside its vocabulary; download it again",
                  Quoted(text), id);
    }
    vocabulary.pieces.resize(std::max<size_t>(vocabulary.pieces.size(), id + 1));
    vocabulary.pieces[id].text = text;
  }
}

void ReadMerges(const json& merges, PieceVocabulary& vocabulary) {
  const IdsByText ids = IndexOf(vocabulary);
  for (const json& merge : merges) {
    std::array<std::string, 2> halves;
    if (merge.is_array()) {
      merge.get_to(halves);
    } else {
      const std::string text = merge;
      halves = {text.substr(0, text.find(' ')), text.substr(text.find(' ') + 1)};
    }
    const auto id_of = [&](const std::string& text) {
      const auto found = ids.find(text);
      if (found == ids.end())
        FailInvalid("the tokenizer: a merge needs {}, which is no piece; download it again",
                    Quoted(text));
      return found->second;
    };
    vocabulary.merges.push_back({id_of(halves[0]), id_of(halves[1]), id_of(halves[0] + halves[1]),
                                 static_cast<int32_t>(vocabulary.merges.size())});
  }
}

// Calls `visit` for each step, with sequences opened.
void ForEachStep(const json& step, const char* list,
                 const std::function<void(const json&)>& visit) {
  if (step.is_null()) return;
  if (!step.contains(list)) return visit(step);
  for (const json& each : step.at(list)) ForEachStep(each, list, visit);
}

void ReadEnds(const json& file, PieceVocabulary& vocabulary) {
  ForEachStep(file.value("post_processor", json()), "processors", [&](const json& step) {
    const std::string type = step.value("type", "TemplateProcessing");
    if (type == "RobertaProcessing") {
      vocabulary.begin_id = step.at("cls").at(1).get<int32_t>();
    } else if (type != "TemplateProcessing") {
      if (type != "ByteLevel") FailUnsupportedStep(step);
    } else if (const json& first = step.at("single").at(0); first.contains("SpecialToken")) {
      const std::string name = first["SpecialToken"].at("id");
      vocabulary.begin_id = step.at("special_tokens").at(name).at("ids").at(0).get<int32_t>();
    }
  });
  // These only undo the spelling of pieces, which Tokenizer knows from the other steps.
  ForEachStep(file.value("decoder", json()), "decoders", [](const json& step) {
    constexpr std::array kKnown = {"ByteFallback", "ByteLevel", "Fuse",
                                   "Metaspace",    "Replace",   "Strip"};
    if (std::ranges::count(kKnown, step.at("type").get<std::string>()) == 0)
      FailUnsupportedStep(step);
  });
}

void ReadBpeModel(const json& model, PieceVocabulary& vocabulary) {
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix", "dropout"}) {
    if (const json given = model.value(key, json());
        !given.is_null() && given != json("") && given != 0)
      FailUnsupportedStep({{key, given}});
  }
  vocabulary.kind = Kind::kBpe;
  vocabulary.whole_words = model.value("ignore_merges", false);
  vocabulary.fuses_unknown = model.value("fuse_unk", false);
  ReadIds(model.at("vocab"), vocabulary);
  ReadMerges(model.at("merges"), vocabulary);
  if (const json unknown = model.value("unk_token", json()); unknown.is_string())
    vocabulary.unknown_id = model["vocab"].value(unknown.get<std::string>(), -1);
}

PieceVocabulary FromTokenizerJson(const json& file) {
  const json& model = file.at("model");
  PieceVocabulary vocabulary;
  vocabulary.normalizer = file.value("normalizer", json());
  vocabulary.pre_tokenizer = file.value("pre_tokenizer", json());
  vocabulary.byte_fallback = model.value("byte_fallback", false);
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "Unigram");
  if (type == "BPE") {
    ReadBpeModel(model, vocabulary);
  } else if (type == "Unigram") {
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
  ReadEnds(file, vocabulary);
  return vocabulary;
}

// GPT-2's two files.
PieceVocabulary FromMergesFile(const FileContents& files) {
  PieceVocabulary vocabulary{.kind = Kind::kBpe, .pre_tokenizer = ByteLevelStep(false, true)};
  ReadIds(OptionalObject(files, "vocab.json"), vocabulary);
  std::vector<std::string> lines = Split(files.at("merges.txt"), "\n");
  if (!lines.empty() && lines[0].starts_with("#version")) lines.erase(lines.begin());
  ReadMerges(lines, vocabulary);
  return vocabulary;
}

// Any two pieces that spell a third may merge, and the best score goes first.
void FindMerges(const sentencepiece::ModelProto& model, PieceVocabulary& vocabulary) {
  const IdsByText ids = IndexOf(vocabulary);
  std::vector<int32_t> order(vocabulary.pieces.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int32_t id) { return vocabulary.pieces[id].score; });
  for (int32_t rank = 0; rank < std::ssize(order); ++rank) {
    if (model.pieces(order[rank]).type() != SentencePiece::NORMAL) continue;
    const std::string_view text = vocabulary.pieces[order[rank]].text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      const auto left = ids.find(text.substr(0, cut));
      const auto right = ids.find(text.substr(cut));
      if (left != ids.end() && right != ids.end())
        vocabulary.merges.push_back({left->second, right->second, order[rank], rank});
    }
  }
}

// fairseq starts with four special tokens, in place of SentencePiece's three.
void NumberAsFairseq(sentencepiece::ModelProto& model) {
  const auto pieces = std::move(*model.mutable_pieces());
  model.clear_pieces();
  for (const std::string text : {"<s>", "<pad>", "</s>", "<unk>"}) {
    model.add_pieces()->set_piece(text);
    model.mutable_pieces()->rbegin()->set_type(text == "<unk>" ? SentencePiece::UNKNOWN
                                                               : SentencePiece::CONTROL);
  }
  for (int i = 3; i < pieces.size(); ++i) *model.add_pieces() = pieces[i];
}

PieceVocabulary FromSentencePiece(const std::string& name, const std::string& bytes,
                                  const json& config, const std::string& class_name) {
  sentencepiece::ModelProto model = ParseSentencePiece(name, bytes);
  const bool fairseq = name == "sentencepiece.bpe.model";
  if (fairseq) NumberAsFairseq(model);
  PieceVocabulary vocabulary;
  if (const std::string& map = model.normalizer_spec().precompiled_charsmap(); !map.empty())
    vocabulary.normalizer = {{"type", "Precompiled"},
                             {"precompiled_charsmap", absl::Base64Escape(map)}};
  for (const SentencePiece& piece : model.pieces()) {
    const auto id = static_cast<int32_t>(vocabulary.pieces.size());
    RequireShortToken(piece.piece());
    vocabulary.pieces.push_back({piece.piece(), piece.score()});
    if (piece.type() == SentencePiece::UNKNOWN) vocabulary.unknown_id = id;
    if (piece.type() == SentencePiece::UNKNOWN || piece.type() == SentencePiece::CONTROL ||
        piece.type() == SentencePiece::USER_DEFINED) {
      vocabulary.added_tokens[piece.piece()] = {id, piece.type() != SentencePiece::USER_DEFINED};
    }
  }
  const sentencepiece::TrainerSpec& spec = model.trainer_spec();
  vocabulary.byte_fallback = spec.byte_fallback();
  if (spec.model_type() == sentencepiece::TrainerSpec::BPE) {
    vocabulary.kind = Kind::kBpe;
    vocabulary.pre_tokenizer =
        MetaspaceStep(model.normalizer_spec().add_dummy_prefix() ? "first" : "never", false);
    FindMerges(model, vocabulary);
    if (spec.bos_id() >= 0 && config.value("add_bos_token", true))
      vocabulary.begin_id = spec.bos_id();
  } else if (spec.model_type() != sentencepiece::TrainerSpec::UNIGRAM) {
    FailInvalid("{}: this version reads SentencePiece's unigram and BPE models", name);
  } else if (fairseq) {
    for (const std::string& code : BuiltInLanguages(class_name, config))
      vocabulary.pieces.push_back({code});
    vocabulary.added_tokens["<mask>"] = {.id = vocabulary.size(), .strips_left = true};
    vocabulary.pieces.push_back({"<mask>"});
  } else {
    // T5's sentinels follow the pieces, last first. mT5 has none here: they are among its pieces.
    const int sentinels = std::clamp(config.value("extra_ids", 100), 0, 1 << 16);
    for (int i = 0; i < sentinels; ++i)
      vocabulary.added_tokens.emplace(std::format("<extra_id_{}>", i),
                                      model.pieces_size() + sentinels - 1 - i);
  }
  return vocabulary;
}

// M2M100's and Marian's, whose ids are not SentencePiece's.
PieceVocabulary FromIdsAndModels(const FileContents& files, const json& config,
                                 const std::string& class_name,
                                 const std::vector<std::string>& models) {
  if (config.value("separate_vocabs", false))
    FailInvalid(
        "tokenizer_config.json: separate_vocabs is true, and this version has one vocabulary; "
        "choose another model");
  const auto require = [&](const std::string& name) {
    if (!files.contains(name))
      FailInvalid("the model has no {}, which a {} needs; copy it there", name, class_name);
  };
  require("vocab.json");
  PieceVocabulary vocabulary{.kind = Kind::kSentencePiece, .pre_tokenizer = nullptr};
  const json ids = OptionalObject(files, "vocab.json");
  ReadIds(ids, vocabulary);
  vocabulary.unknown_id = ids.at("<unk>");
  for (const std::string& name : models) {
    require(name);
    vocabulary.sentencepiece_models.push_back(files.at(name));
  }
  auto id = static_cast<int32_t>(ids.size());
  for (const std::string& code : BuiltInLanguages(class_name, config))
    vocabulary.added_tokens["__" + code + "__"] = {id++};
  return vocabulary;
}

// ByT5's.
PieceVocabulary FromBytes(const json& config) {
  PieceVocabulary vocabulary{
      .kind = Kind::kBytes, .pre_tokenizer = nullptr, .byte_fallback = true, .unknown_id = 2};
  for (const auto& [key, text] : {std::pair("pad_token", "<pad>"), std::pair("eos_token", "</s>"),
                                  std::pair("unk_token", "<unk>")}) {
    const auto id = static_cast<int32_t>(vocabulary.pieces.size());
    const json given = config.value(key, json());
    vocabulary.added_tokens[text] =
        given.is_object() ? AddedToken(id, given) : PieceVocabulary::Added{id, true, true, true};
    vocabulary.pieces.push_back({text});
  }
  for (int byte = 0; byte < 256; ++byte) vocabulary.pieces.push_back({BytePiece(byte)});
  // Once it has been saved, its config gives the sentinels' ids.
  const int sentinels = config.contains("added_tokens_decoder")
                            ? 0
                            : std::clamp(config.value("extra_ids", 125), 0, 1 << 16);
  for (int i = 0; i < sentinels; ++i)
    vocabulary.added_tokens.emplace(std::format("<extra_id_{}>", i), vocabulary.pieces.size() + i);
  return vocabulary;
}

PieceVocabulary FromAnyFile(const FileContents& files, const json& config,
                            const std::string& class_name) {
  if (class_name == "ByT5Tokenizer") return FromBytes(config);
  if (const std::vector<std::string> models = SentencePieceFilesOf(class_name); !models.empty())
    return FromIdsAndModels(files, config, class_name, models);
  if (files.contains("tokenizer.json"))
    return FromTokenizerJson(OptionalObject(files, "tokenizer.json"));
  for (const char* name : {"spiece.model", "tokenizer.model", "sentencepiece.bpe.model"}) {
    if (files.contains(name)) return FromSentencePiece(name, files.at(name), config, class_name);
  }
  if (files.contains("merges.txt")) return FromMergesFile(files);
  FailInvalid(
      "the model has no tokenizer.json, spiece.model or tokenizer.model; save its tokenizer there");
}

}  // namespace

PieceVocabulary ReadPieces(const FileContents& files, const json& tokenizer_config,
                           const std::string& class_name) {
  PieceVocabulary vocabulary = FromAnyFile(files, tokenizer_config, class_name);
  vocabulary.class_name = class_name;
  return vocabulary;
}

sentencepiece::ModelProto ParseSentencePiece(const std::string& name, const std::string& bytes) {
  sentencepiece::ModelProto model;
  if (!model.ParseFromString(bytes) || model.pieces().empty())
    FailInvalid("{} is not a SentencePiece model; download it again (with git, use git-lfs)", name);
  return model;
}

PieceVocabulary::Added AddedToken(int32_t id, const json& token) {
  return {id,
          token.value("special", true),
          token.value("lstrip", false),
          token.value("rstrip", false),
          token.value("single_word", false),
          token.value("normalized", false)};
}

// The time to match a text, and to find a SentencePiece model's merges, grows with this length.
void RequireShortToken(const std::string& text) {
  constexpr size_t kMaxTokenBytes = 8192;
  if (text.size() <= kMaxTokenBytes) return;
  FailInvalid("the tokenizer's token {} is longer than the limit of {} bytes; remove it",
              Quoted(text), kMaxTokenBytes);
}

json MetaspaceStep(const char* prepend_scheme, bool splits) {
  return {{"type", "Metaspace"},
          {"replacement", kSpaceMark},
          {"prepend_scheme", prepend_scheme},
          {"split", splits}};
}

json ByteLevelStep(bool adds_space, bool splits) {
  return {{"type", "ByteLevel"},
          {"add_prefix_space", adds_space},
          {"trim_offsets", true},
          {"use_regex", splits}};
}

json CharacterMapIn(const json& normalizer) {
  json found;
  ForEachStep(normalizer, "normalizers", [&](const json& step) {
    if (step.value("type", "") == "Precompiled") found = step;
  });
  return found;
}

void FailUnsupportedStep(const json& step) {
  const std::string type =
      step.is_object() && step.contains("type") ? step["type"].dump() + ", as in " : "";
  FailInvalid("tokenizer.json: this version can't do the step {}{}; choose another model",
              Printable(type.substr(0, 60)), Quoted(step.dump()));
}

}  // namespace muster
