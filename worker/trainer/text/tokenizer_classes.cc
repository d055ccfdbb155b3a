#include "worker/trainer/text/tokenizer_classes.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/text/piece_files.h"
#include "worker/trainer/text/spelling.h"

namespace muster {
namespace {

using nlohmann::json;

// mBART has the first 25 of mBART-50's.
constexpr std::string_view kMbart50Languages =
    "ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT "
    "lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL "
    "hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN "
    "th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI";
constexpr std::string_view kM2m100Languages =
    "af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu "
    "ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms "
    "my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur "
    "uz vi wo xh yi yo zh zu";
constexpr std::string_view kWmt21Languages = "en ha is ja cs ru zh de";

constexpr const char* kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

bool HasSetting(const json& config, const char* key, const json& value) {
  return config.contains(key) && config[key] == value;
}

void NormalizeAsFairseq(PieceVocabulary& vocabulary, bool even_with_no_map) {
  const json map = CharacterMapIn(vocabulary.normalizer);
  json steps = map.is_null() ? json::array() : json::array({map});
  if (even_with_no_map || !map.is_null())
    steps.push_back({{"type", "Replace"}, {"pattern", {{"Regex", " {2,}"}}}, {"content", " "}});
  vocabulary.normalizer = {{"type", "Sequence"}, {"normalizers", steps}};
  vocabulary.pre_tokenizer = MetaspaceStep("always", true);
}

void FollowUnigramClass(const json& config, const std::string& model_type,
                        PieceVocabulary& vocabulary) {
  const std::string& name = vocabulary.class_name;
  // umT5's names T5's class, but Transformers reads its file as it is.
  if (((name == "T5Tokenizer" || name == "MT5Tokenizer") && model_type != "umt5") ||
      name == "MBartTokenizer") {
    vocabulary.normalizer =
        name == "MBartTokenizer" ? json() : CharacterMapIn(vocabulary.normalizer);
    vocabulary.pre_tokenizer = SpacedWords();
  } else if (name == "MBart50Tokenizer") {
    NormalizeAsFairseq(vocabulary, /*even_with_no_map=*/true);
  } else {
    return;
  }
  vocabulary.byte_fallback = false;
  vocabulary.begin_id.reset();
  const std::vector<std::string> codes = BuiltInLanguages(name, config);
  if (codes.empty()) return;
  const IdsByText ids = IndexOf(vocabulary);
  for (const std::string& code : codes) {
    if (ids.contains(code)) vocabulary.added_tokens.emplace(code, ids.at(code));
  }
}

void FollowBpeClass(const json& config, const std::string& model_type,
                    PieceVocabulary& vocabulary) {
  const std::string& name = vocabulary.class_name;
  const bool byte_level = vocabulary.pre_tokenizer.dump().find("ByteLevel") != std::string::npos;
  const bool adds_space = HasSetting(config, "add_prefix_space", true);
  const bool is_roberta = name == "RobertaTokenizer" || name == "BartTokenizer";
  if (byte_level && (name == "GPT2Tokenizer" || is_roberta)) {
    vocabulary.normalizer = nullptr;
    vocabulary.pre_tokenizer = ByteLevelStep(adds_space, true);
    if (const auto begin =
            vocabulary.added_tokens.find(vocabulary.named_tokens.value("cls_token", ""));
        is_roberta && begin != vocabulary.added_tokens.end())
      vocabulary.begin_id = begin->second.id;
  } else if (byte_level && (name == "Qwen2Tokenizer" || model_type == "qwen2")) {
    const json words = {{"type", "Split"},
                        {"pattern", {{"Regex", kQwenWords}}},
                        {"behavior", "Isolated"},
                        {"invert", false}};
    vocabulary.normalizer = {{"type", "NFC"}};
    vocabulary.pre_tokenizer = {{"type", "Sequence"},
                                {"pretokenizers", {words, ByteLevelStep(adds_space, false)}}};
  } else if (!byte_level && name == "LlamaTokenizer" && model_type == "llama") {
    const char* scheme = HasSetting(config, "legacy", true) ? "always" : "first";
    vocabulary.normalizer = nullptr;
    vocabulary.pre_tokenizer =
        MetaspaceStep(HasSetting(config, "add_prefix_space", false) ? "never" : scheme, false);
  } else if (!byte_level && name == "GemmaTokenizer") {
    vocabulary.normalizer = {
        {"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", kSpaceMark}};
    vocabulary.pre_tokenizer = nullptr;
  } else if (!byte_level && name == "NllbTokenizer") {
    NormalizeAsFairseq(vocabulary, /*even_with_no_map=*/false);
    vocabulary.begin_id.reset();
  } else {
    return;
  }
  vocabulary.whole_words = false;
  vocabulary.fuses_unknown = !byte_level;
  vocabulary.byte_fallback = !byte_level && name != "NllbTokenizer";
}

TagStyle TagStyleOf(const std::string& name, const json& config, const std::string& model_type) {
  using enum TagStyle::Place;
  if (name == "NllbTokenizer")
    return {HasSetting(config, "legacy_behaviour", true) ? kAfterEach : kBeforeEach};
  if (name == "MBart50Tokenizer") return {kBeforeEach};
  if (name == "MBartTokenizer") return {.place = kAfterEach, .starts_decoder = true};
  if (name == "M2M100Tokenizer") return {kBeforeEach, "__", "__"};
  if (name == "MarianTokenizer") return {kInSource, ">>", "<<"};
  return model_type.ends_with("t5") ? TagStyle{kInSource, "<2", ">"} : TagStyle{};
}

}  // namespace

std::string TokenizerClassOf(const json& tokenizer_config, const json& model_config) {
  static const std::map<std::string, const char*> kUsual = {
      {"bart", "RobertaTokenizer"},   {"gemma2", "GemmaTokenizer"},
      {"gemma3", "GemmaTokenizer"},   {"gemma3_text", "GemmaTokenizer"},
      {"m2m_100", "M2M100Tokenizer"}, {"marian", "MarianTokenizer"},
      {"mbart", "MBartTokenizer"},    {"mt5", "T5Tokenizer"},
      {"qwen2", "Qwen2Tokenizer"},    {"qwen3", "Qwen2Tokenizer"},
      {"t5", "T5Tokenizer"}};
  for (const json* config : {&tokenizer_config, &model_config}) {
    const json given = config->value("tokenizer_class", json());
    if (!given.is_string()) continue;
    const std::string name = given;
    return name.substr(0, name.size() - (name.ends_with("Fast") ? 4 : 0));
  }
  const auto usual = kUsual.find(model_config.value("model_type", ""));
  return usual == kUsual.end() ? "" : usual->second;
}

json UsualTokensOf(const std::string& class_name) {
  const auto is_among = [&](std::string_view names) {
    return std::ranges::count(Split(names, " "), class_name) > 0;
  };
  if (class_name == "Qwen2Tokenizer")
    return {{"eos_token", "<|endoftext|>"}, {"pad_token", "<|endoftext|>"}};
  if (class_name == "GemmaTokenizer")
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"pad_token", "<pad>"},
            {"unk_token", "<unk>"},
            {"mask_token", "<mask>"}};
  json tokens = {{"eos_token", "</s>"}};
  if (class_name == "LlamaTokenizer") tokens["bos_token"] = "<s>";
  const bool masks =
      is_among("BartTokenizer MBart50Tokenizer MBartTokenizer NllbTokenizer RobertaTokenizer");
  if (masks) tokens.update({{"cls_token", "<s>"}, {"mask_token", "<mask>"}});
  if (masks || class_name == "M2M100Tokenizer") tokens["bos_token"] = "<s>";
  if (masks || is_among("M2M100Tokenizer MarianTokenizer"))
    tokens.update({{"pad_token", "<pad>"}, {"unk_token", "<unk>"}});
  return tokens;
}

std::vector<std::string> BuiltInLanguages(const std::string& class_name,
                                          const json& tokenizer_config) {
  if (class_name == "M2M100Tokenizer")
    return Split(HasSetting(tokenizer_config, "language_codes", "wmt21") ? kWmt21Languages
                                                                         : kM2m100Languages,
                 " ");
  std::vector<std::string> codes = Split(kMbart50Languages, " ");
  if (class_name != "MBart50Tokenizer") codes.resize(class_name == "MBartTokenizer" ? 25 : 0);
  return codes;
}

std::vector<std::string> SentencePieceFilesOf(const std::string& class_name) {
  if (class_name == "MarianTokenizer") return {"source.spm", "target.spm"};
  if (class_name == "M2M100Tokenizer") return {"sentencepiece.bpe.model"};
  return {};
}

void FollowTokenizerClass(const json& tokenizer_config, const std::string& model_type,
                          PieceVocabulary& vocabulary) {
  const std::string& name = vocabulary.class_name;
  if (vocabulary.kind == PieceVocabulary::Kind::kUnigram)
    FollowUnigramClass(tokenizer_config, model_type, vocabulary);
  if (vocabulary.kind == PieceVocabulary::Kind::kBpe)
    FollowBpeClass(tokenizer_config, model_type, vocabulary);
  vocabulary.tags = TagStyleOf(name, tokenizer_config, model_type);
  // Such as SMaLL-100's, which names languages in a way of its own that no file describes.
  if ((model_type == "m2m_100" || model_type == "mbart" || model_type == "marian") &&
      vocabulary.tags.place == TagStyle::Place::kNowhere && name != "PreTrainedTokenizer" &&
      name != "TokenizersBackend")
    FailInvalid(
        "tokenizer_config.json: this version has no tokenizer_class {}; choose another model",
        Quoted(name));
}

}  // namespace muster
