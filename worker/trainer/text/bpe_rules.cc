#include "worker/trainer/text/bpe_rules.h"

#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <numeric>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

using Prefix = BpeRules::Prefix;

constexpr const char* kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

[[noreturn]] void FailUnsupported(const nlohmann::json& step) {
  FailInvalid("tokenizer.json: this version can't do the step {}; choose another model",
              Quoted(step.dump()));
}

void ReadNormalizer(const nlohmann::json& step, BpeRules& rules) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const nlohmann::json& each : step.at("normalizers")) ReadNormalizer(each, rules);
  } else if (type == "NFC") {
    rules.composes = true;
  } else if (type == "Prepend" && step.at("prepend") == kSpaceMark) {
    rules.prefix = Prefix::kAlways;
    rules.prefix_before_space = true;
  } else if (type != "Replace" || step.at("pattern").value("String", "") != " " ||
             step.at("content") != kSpaceMark) {
    FailUnsupported(step);
  }
}

void ReadPreTokenizer(const nlohmann::json& step, BpeRules& rules) {
  if (step.is_null()) return;
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const nlohmann::json& each : step.at("pretokenizers")) ReadPreTokenizer(each, rules);
  } else if (type == "ByteLevel" && (rules.cuts.empty() || !step.value("add_prefix_space", true))) {
    rules.byte_level = true;
    if (step.value("add_prefix_space", true)) rules.prefix = Prefix::kAlways;
    if (step.value("use_regex", true)) rules.cuts.emplace_back(kGpt2Words);
  } else if (type == "Digits") {
    rules.cuts.emplace_back(step.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)");
  } else if (type == "Split" && step.at("behavior") == "Isolated") {
    const nlohmann::json& pattern = step.at("pattern");
    rules.cuts.push_back(pattern.contains("Regex")
                             ? pattern.at("Regex").get<std::string>()
                             : "\\Q" + pattern.at("String").get<std::string>() + "\\E");
  } else if (type == "Metaspace" && step.at("replacement") == kSpaceMark && rules.cuts.empty()) {
    const std::string scheme =
        step.value("prepend_scheme", step.value("add_prefix_space", true) ? "always" : "never");
    if (scheme != "never") rules.prefix = scheme == "first" ? Prefix::kFirst : Prefix::kAlways;
    if (step.value("split", true)) rules.cuts.emplace_back("▁[^▁]*");
  } else {
    FailUnsupported(step);
  }
}

// Every text goes through all of them.
void RequireFewCuts(const std::vector<std::string>& cuts) {
  constexpr size_t kMaxCuts = 100;
  constexpr size_t kMaxCutBytes = 65'536;
  if (cuts.size() <= kMaxCuts && Join(cuts, "").size() <= kMaxCutBytes) return;
  FailInvalid(
      "tokenizer.json: it splits text by more than the limit of {} patterns, or {} bytes of them; "
      "choose another model",
      kMaxCuts, kMaxCutBytes);
}

void ReadMerges(const nlohmann::json& merges, const IdsByText& ids, BpeRules& rules) {
  for (const nlohmann::json& merge : merges) {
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
        FailInvalid("tokenizer.json: a merge needs {}, which is no piece; download it again",
                    Quoted(text));
      return found->second;
    };
    rules.merges.push_back({id_of(halves[0]), id_of(halves[1]), id_of(halves[0] + halves[1]),
                            static_cast<int32_t>(rules.merges.size())});
  }
}

}  // namespace

IdsByText IndexOf(const PieceVocabulary& vocabulary) {
  IdsByText ids;
  for (int32_t id = 0; id < std::ssize(vocabulary.pieces); ++id)
    ids.emplace(vocabulary.pieces[id].text, id);
  return ids;
}

void ReadBpe(const nlohmann::json& tokenizer_json, PieceVocabulary& vocabulary) {
  const nlohmann::json& model = tokenizer_json.at("model");
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (const nlohmann::json affix = model.value(key, nlohmann::json());
        !affix.is_null() && !affix.get<std::string>().empty())
      FailUnsupported({{key, affix}});
  }
  // The pieces are kept by id, so a gap in the ids takes memory too.
  const int64_t id_limit = std::min<int64_t>(std::ssize(model.at("vocab")) + (1 << 20), 1 << 24);
  for (const auto& [text, number] : model.at("vocab").items()) {
    const int64_t id = number;
    if (id < 0 || id >= id_limit) {
      FailInvalid("tokenizer.json: {} has the id {}, far outside its vocabulary; download it again",
                  Quoted(text), id);
    }
    vocabulary.pieces.resize(std::max<size_t>(vocabulary.pieces.size(), id + 1));
    vocabulary.pieces[id].text = text;
  }
  BpeRules& rules = vocabulary.bpe.emplace(BpeRules{});
  rules.whole_words = model.value("ignore_merges", false);
  rules.byte_fallback = model.value("byte_fallback", false);
  ReadNormalizer(tokenizer_json.value("normalizer", nlohmann::json()), rules);
  ReadPreTokenizer(tokenizer_json.value("pre_tokenizer", nlohmann::json()), rules);
  RequireFewCuts(rules.cuts);
  const IdsByText ids = IndexOf(vocabulary);
  ReadMerges(model.at("merges"), ids, rules);
  if (const nlohmann::json unknown = model.value("unk_token", nlohmann::json());
      unknown.is_string() && ids.contains(unknown.get<std::string>()))
    vocabulary.unknown_id = ids.at(unknown.get<std::string>());
}

// Any two pieces that spell a third may merge, and the best score goes first.
void ReadBpe(const sentencepiece::ModelProto& model, PieceVocabulary& vocabulary) {
  BpeRules& rules = vocabulary.bpe.emplace(BpeRules{});
  rules.byte_fallback = model.trainer_spec().byte_fallback();
  rules.prefix = model.normalizer_spec().add_dummy_prefix() ? Prefix::kFirst : Prefix::kNever;
  const IdsByText ids = IndexOf(vocabulary);
  std::vector<int32_t> order(vocabulary.pieces.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int32_t id) { return vocabulary.pieces[id].score; });
  for (int32_t rank = 0; rank < std::ssize(order); ++rank) {
    if (model.pieces(order[rank]).type() != sentencepiece::ModelProto::SentencePiece::NORMAL)
      continue;
    const std::string_view text = vocabulary.pieces[order[rank]].text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      const auto left = ids.find(text.substr(0, cut));
      const auto right = ids.find(text.substr(cut));
      if (left != ids.end() && right != ids.end())
        rules.merges.push_back({left->second, right->second, order[rank], rank});
    }
  }
}

void FollowTokenizerClass(const nlohmann::json& tokenizer_config, const std::string& model_type,
                          BpeRules& rules) {
  const auto is = [&](const char* key, const nlohmann::json& value) {
    return tokenizer_config.contains(key) && tokenizer_config[key] == value;
  };
  const auto is_class = [&](const std::string& name) {
    return is("tokenizer_class", name) || is("tokenizer_class", name + "Fast");
  };
  if (is_class("GPT2Tokenizer") && rules.byte_level) {
    rules = {.byte_level = true,
             .prefix = is("add_prefix_space", true) ? Prefix::kAlways : Prefix::kNever,
             .cuts = {kGpt2Words},
             .merges = std::move(rules.merges)};
  } else if (is_class("LlamaTokenizer") && model_type == "llama" && !rules.byte_level) {
    const Prefix wanted = is("legacy", true) ? Prefix::kAlways : Prefix::kFirst;
    rules = {.prefix = is("add_prefix_space", false) ? Prefix::kNever : wanted,
             .byte_fallback = true,
             .merges = std::move(rules.merges)};
  }
}

}  // namespace muster
