#include "worker/trainer/text/trimming.h"

#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "common/os/contents.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

std::string TrimSentencePiece(const fs::path& path, const std::vector<int64_t>& kept) {
  sentencepiece::ModelProto model;
  if (!model.ParseFromString(ReadFile(path)))
    FailInvalid("spiece.model is not a SentencePiece model; download it again, or remove it");
  const auto pieces = std::move(*model.mutable_pieces());
  model.clear_pieces();
  for (const int64_t id : kept) {
    if (id < pieces.size()) *model.add_pieces() = pieces[static_cast<int>(id)];
  }
  model.mutable_trainer_spec()->set_vocab_size(model.pieces_size());
  model.clear_self_test_data();
  return model.SerializeAsString();
}

void TrimTokenizerJson(Json& file, const std::vector<int64_t>& kept) {
  const Json pieces = std::exchange(file["model"]["vocab"], Json::array());
  for (const int64_t id : kept) {
    if (id < std::ssize(pieces)) file["model"]["vocab"].push_back(pieces[id]);
  }
  for (Json& token : file.emplace("added_tokens", Json::array()).first.value())
    token["id"] = TrimmedId(kept, token["id"]);
}

void TrimTokenizerConfig(Json& file, const std::vector<int64_t>& kept) {
  if (!file.contains("added_tokens_decoder")) return;
  Json& tokens = file["added_tokens_decoder"];
  JsonMembers trimmed;
  for (const auto& [id, token] : tokens.items())
    trimmed.emplace_back(std::to_string(TrimmedId(kept, Json::parse(id))), token);
  tokens = ObjectOf(std::move(trimmed));
}

void TrimAddedTokens(Json& file, const std::vector<int64_t>& kept) {
  for (Json& id : file) id = TrimmedId(kept, id);
}

}  // namespace

std::vector<int64_t> IdsToKeep(const PieceVocabulary& vocabulary, const std::vector<bool>& used,
                               int64_t last_special) {
  if (vocabulary.bpe) {
    FailInvalid(
        "model.trim_vocabulary needs a unigram tokenizer, and this one is BPE; "
        "model.swap_tokenizer gives it a smaller vocabulary");
  }
  std::set<int64_t> kept;
  for (const auto& [text, token] : vocabulary.added_tokens) kept.insert(token.id);
  std::set<int32_t> characters;
  const int64_t pieces = std::ssize(vocabulary.pieces);
  for (int64_t id = 0; id < std::ssize(used); ++id) {
    if (used[id] || id <= last_special) kept.insert(id);
    if (!used[id] || id >= pieces) continue;
    const std::string& text = vocabulary.pieces[id].text;
    for (size_t next = 0; next < text.size();) characters.insert(NextCharacter(text, next));
  }
  for (int64_t id = 0; id < pieces; ++id) {
    const std::string& text = vocabulary.pieces[id].text;
    size_t next = 0;
    const bool wanted = !text.empty() && characters.contains(NextCharacter(text, next));
    if ((wanted && next == text.size()) || text.size() == 1 || ByteOfPiece(text)) kept.insert(id);
  }
  return {kept.begin(), kept.end()};
}

FileContents TrimTokenizerFiles(std::span<const NamedPath> model_files,
                                const std::vector<int64_t>& kept) {
  FileContents trimmed;
  if (const auto path = FindNamed(model_files, "spiece.model"))
    trimmed["spiece.model"] = TrimSentencePiece(*path, kept);
  for (const auto& [name, trim] : {std::pair("tokenizer.json", &TrimTokenizerJson),
                                   std::pair("tokenizer_config.json", &TrimTokenizerConfig),
                                   std::pair("added_tokens.json", &TrimAddedTokens)}) {
    const auto path = FindNamed(model_files, name);
    if (!path) continue;
    Json file = ReadJsonObject({name, *path});
    trim(file, kept);
    trimmed[name] = file.dump() + "\n";
  }
  return trimmed;
}

int64_t TrimmedId(const std::vector<int64_t>& kept, int64_t id) {
  return std::ranges::lower_bound(kept, id) - kept.begin();
}

}  // namespace muster
