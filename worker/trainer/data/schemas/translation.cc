#include "worker/trainer/data/schemas/translation.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "worker/trainer/data/readers/json_values.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/finisher.h"

namespace muster {
namespace {

constexpr size_t kMaxRepeatedSourceBytes = size_t{64} << 20;
constexpr size_t kMostLanguagesCompared = 1000;

Dialogue Translation(std::string source, std::string target, const LanguagePair& languages) {
  return {.turns = {{Utterance::Role::kPlain, std::move(source)},
                    {Utterance::Role::kAssistant, std::move(target)}},
          .is_translation = true,
          .direction = languages,
          .source_language = languages.from,
          .target_language = languages.to};
}

std::vector<std::string> WordsOfHeading(std::string text) {
  std::ranges::replace_if(
      text,
      [](char x) { return std::string_view("_/().:,{}>-").find(x) != std::string_view::npos; },
      ' ');
  return Split(text, " ");
}

// The one of `codes` that `given` means, or nothing.
std::string Among(const std::string& given, const Header& codes) {
  if (given.empty() || given.find('{') != given.npos) return "";
  for (const std::string& code : codes) {
    if (IsSameName(code, given)) return code;
  }
  for (const std::string& code : codes) {
    if (IsSameLanguage(code, given)) return code;
  }
  const std::vector<std::string> fitting = LanguagesThatFit(given, codes);
  return fitting.size() == 1 ? fitting[0] : "";
}

// As in "translate English to German: ".
LanguagePair LanguagesInPrefix(const std::string& prefix, const Header& codes) {
  LanguagePair pair;
  bool into = false;
  for (const std::string& word : WordsOfHeading(prefix.substr(0, 200))) {
    const bool is_to = Lower(word) == "to" || Lower(word) == "into";
    std::string& side = into || !pair.from.empty() ? pair.to : pair.from;
    if (!is_to && side.empty() && Lower(word) != "in") side = Among(word, codes);
    into = is_to || Lower(word) == "in";
  }
  return pair;
}

// An empty side stands for all the other languages. `headed` is what the columns' names say.
LanguagePair ChooseDirection(const Header& codes, const ReadingSettings& data, const RowUse& use,
                             const LanguagePair& headed = {}) {
  if (data.FirstRules()) return {codes[0], ""};
  LanguagePair pair{Among(data.source_language, codes), Among(data.target_language, codes)};
  for (const auto& [given, found] :
       {std::pair(data.source_language, pair.from), std::pair(data.target_language, pair.to)}) {
    const bool settled = codes.size() == 2 && !pair.Name().empty();
    if (!given.empty() && given.find('{') == given.npos && found.empty() && !settled)
      FailInvalid("the job names the language {}, and the row has only {}; name one of those",
                  Quoted(given), Join(codes));
  }
  if (pair.Name().empty()) pair = LanguagesInPrefix(data.prefix, codes);
  if (pair.Name().empty()) pair = headed;
  if (pair.Name().empty())
    pair = {Among(use.reading.source_language, codes), Among(use.reading.target_language, codes)};
  if (pair.Name().empty()) pair.from = codes[0];
  if (pair.from == pair.to) pair.to.clear();
  return pair;
}

// `texts` has a member for each language, which is null if the row lacks it.
std::vector<Dialogue> PairsOf(const Json& texts, const LanguagePair& direction) {
  const bool fans_out = !direction.from.empty();
  const std::string& hub = fans_out ? direction.from : direction.to;
  const Json* given = FindColumn(texts, hub);
  std::vector<Dialogue> dialogues;
  const bool has_hub = given != nullptr && !given->is_null();
  const std::string text = has_hub ? ColumnText(texts, hub) : "";
  for (const auto& [language, other] : texts.items()) {
    if (!has_hub || &other == given || other.is_null() ||
        (fans_out && !direction.to.empty() && !IsSameName(language, direction.to)))
      continue;
    if (text.size() * (dialogues.size() + 1) > kMaxRepeatedSourceBytes) {
      FailInvalid(
          "the text in {}, once for each other language, is more than the limit of 64 MiB; split "
          "the row",
          Quoted(hub));
    }
    // Looking each language up in the whole row would take quadratic time.
    const std::string own =
        ColumnText(Json::object({{"the translation", other}}), "the translation");
    dialogues.push_back(fans_out ? Translation(text, own, {hub, language})
                                 : Translation(own, text, {language, hub}));
    dialogues.back().language = dialogues.back().direction.to;
  }
  if (dialogues.empty()) dialogues.push_back({.left_out = "without a text in both languages"});
  return dialogues;
}

bool IsNamedByJob(const std::string& text, const ReadingSettings& data) {
  return !text.empty() &&
         (IsSameName(text, data.source_language) || IsSameName(text, data.target_language));
}

// The members of a `translation` object that are texts in some language. Some published files keep
// scores and other systems' outputs beside them.
class LanguageKeys {
 public:
  explicit LanguageKeys(const ReadingSettings& data) : data_(data) {}

  Json Keep(Json texts, std::set<std::string>& unused) {
    if (data_.FirstRules() || !texts.is_object() || texts.size() < 3 ||
        texts.size() > kMostLanguagesCompared)
      return texts;
    JsonMembers languages;
    std::set<std::string> others;
    for (const auto& [key, text] : texts.items()) {
      if (IsIgnored(key, data_)) continue;
      if ((text.is_string() || text.is_null()) && MayBeLanguage(key)) {
        languages.emplace_back(key, text);
      } else if (others.size() < 100 && !IsBookkeeping(key)) {
        others.insert(key);
      }
    }
    if (languages.size() >= 2) {
      unused = std::move(others);
      return ObjectOf(std::move(languages));
    }
    // With so few that are known, any member may be a language.
    JsonMembers wanted;
    for (const auto& [key, text] : texts.items()) {
      if (!IsIgnored(key, data_)) wanted.emplace_back(key, text);
    }
    return ObjectOf(std::move(wanted));
  }

 private:
  bool MayBeLanguage(const std::string& key) {
    if (key.size() <= 3) return true;
    if (known_.size() > 10 * kMostLanguagesCompared) known_.clear();
    const auto [entry, added] = known_.try_emplace(key);
    if (added) entry->second = IsLanguage(key) || IsNamedByJob(key, data_);
    return entry->second;
  }

  const ReadingSettings& data_;
  std::map<std::string, bool> known_;
};

bool HasAnyWord(const std::string& heading, std::initializer_list<std::string_view> wanted) {
  return std::ranges::any_of(WordsOfHeading(Lower(heading)), [&](const std::string& word) {
    return std::ranges::count(wanted, word) > 0;
  });
}

// As in "Source (EN)" and tgt_de. A side that several columns claim stands for all of them.
LanguagePair DirectionInHeadings(const Header& columns, const Header& codes) {
  Header sources;
  Header targets;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (HasAnyWord(columns[i], {"src", "source", "original"})) sources.push_back(codes[i]);
    if (HasAnyWord(columns[i], {"tgt", "trg", "target", "translation"}))
      targets.push_back(codes[i]);
  }
  return {sources.size() == 1 ? sources[0] : "", targets.size() == 1 ? targets[0] : ""};
}

// "de" for de, and "German" for "German sentence". Empty if the heading names no language.
std::string LanguageOfHeading(const std::string& heading, const ReadingSettings& data) {
  static const std::set<std::string> kFillers = {
      "sentence", "sentences", "text", "texts",  "translation", "translations", "word",     "words",
      "phrase",   "phrases",   "src",  "source", "tgt",         "target",       "original", "trg"};
  // CLDR takes src for Sardinian.
  if (heading.size() > 60 || heading.empty() || kFillers.contains(Lower(heading))) return "";
  const auto is_language = [&](const std::string& text) {
    return IsLanguage(text) || IsNamedByJob(text, data);
  };
  if (is_language(heading)) return heading;
  if (data.FirstRules()) return "";
  std::vector<std::string> words = WordsOfHeading(heading);
  if (std::erase_if(words,
                    [](const std::string& word) { return kFillers.contains(Lower(word)); }) == 0)
    return "";
  return is_language(Join(words, "_")) ? Join(words, "_") : "";
}

bool IsWholeNumber(const std::string& text) {
  return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

}  // namespace

Schema AlignedSchema(const DataSource& source, const ReadingSettings& data, const RowUse& use) {
  const LanguagePair names{source.from, source.to};
  const auto is_language = [](const std::string& name) { return name != "in" && IsLanguage(name); };
  const int known = (is_language(names.from) ? 1 : 0) + (is_language(names.to) ? 1 : 0);
  const bool translates =
      !data.FirstRules() && (known > 0 || source.one_of_many || use.both_ways ||
                             std::ranges::count(use.reading.languages, names.to) > 0);
  const bool asks = data.FirstRules() && source.one_of_many;
  return {"aligned files",
          [=](const Json& row) {
            const Json& target = row["target"];
            // A model is told a file's name only if that is surely a language.
            Dialogue dialogue = Translation(row["source"], target.is_array() ? target[0] : target,
                                            translates && known == 2 ? names : LanguagePair());
            if (target.is_array())
              dialogue.other_references.assign(target.begin() + 1, target.end());
            dialogue.is_translation = translates;
            if (translates) dialogue.direction = names;
            if (asks) AskForLanguage(names.to, dialogue);
            return std::vector{std::move(dialogue)};
          },
          {"source", "target"},
          ""};
}

std::optional<Schema> TranslationSchema(const Json& row, const ReadingSettings& data,
                                        const RowUse& use) {
  if (!Has(row, "translation") || (row.size() > 1 && !FindColumn(row, "translation")->is_object() &&
                                   !OptionalText(row, "translation").starts_with('{')))
    return std::nullopt;
  LanguageKeys keys(data);
  std::set<std::string> unused;
  const Json first = keys.Keep(StructuredColumn(row, "translation"), unused);
  if (!first.is_object() || first.size() < 2)
    FailInvalid("translation must be an object with a text for each of two or more languages");
  const bool asks = data.FirstRules() && first.size() > 2;
  return Schema{"translation",
                [asks, keys,
                 direction = ChooseDirection(KeysOf(first), data, use)](const Json& each) mutable {
                  std::set<std::string> others;
                  std::vector<Dialogue> dialogues =
                      PairsOf(keys.Keep(StructuredColumn(each, "translation"), others), direction);
                  dialogues[0].unused = std::move(others);
                  for (Dialogue& dialogue : dialogues) {
                    if (asks) AskForLanguage(dialogue.language, dialogue);
                  }
                  return dialogues;
                },
                {"translation"},
                "translations"};
}

std::optional<Schema> LanguageColumnsSchema(const Json& row, const ReadingSettings& data,
                                            const RowUse& use) {
  Header columns;
  Header codes;
  for (const std::string& column : KeysOf(row)) {
    const std::string language = LanguageOfHeading(column, data);
    // Indonesian and Norwegian are `id` and `no`.
    const std::string text = OptionalText(row, column);
    const bool is_number =
        text.find(' ') == text.npos && text.find_first_of("0123456789") != text.npos;
    if (language.empty() || IsIgnored(column, data) || (IsBookkeeping(column) && is_number) ||
        std::ranges::count(codes, language) > 0)
      continue;
    columns.push_back(column);
    codes.push_back(language);
  }
  if (codes.size() < 2) return std::nullopt;
  return Schema{"translation",
                [columns, codes,
                 direction = ChooseDirection(
                     codes, data, use, DirectionInHeadings(columns, codes))](const Json& each) {
                  JsonMembers texts;
                  for (size_t i = 0; i < columns.size(); ++i) {
                    const std::string text = OptionalText(each, columns[i]);
                    texts.emplace_back(codes[i], Trim(text).empty() ? Json() : Json(text));
                  }
                  return PairsOf(ObjectOf(std::move(texts)), direction);
                },
                columns, "a column for each language"};
}

bool NamesLanguages(const Header& cells, const ReadingSettings& data) {
  int64_t languages = 0;
  int64_t words = 0;
  int64_t others = 0;
  for (const std::string& cell :
       std::span(cells).first(std::min(cells.size(), kMostLanguagesCompared))) {
    if (cell.size() > 60) return false;
    // "No" and "Hi" are words before they are codes.
    const bool is_word =
        cell.size() <= 3 && cell != Lower(cell) && cell.substr(1) == Lower(cell.substr(1));
    if ((!is_word || cell.size() == 3) && !LanguageOfHeading(cell, data).empty()) {
      ++(is_word ? words : languages);
    } else if (!IsBookkeeping(cell)) {
      ++others;
    }
  }
  // Beside another language, Twi and Ewe are languages too.
  (languages > 0 ? languages : others) += words;
  // Tatoeba's test sets have two languages and two sentences in every row.
  return languages >= 2 && others < languages;
}

std::optional<Schema> TatoebaSchema(const Json& row) {
  const auto cell = [&](const char* column) { return OptionalText(row, column); };
  const auto schema = [](const std::string& source, const std::string& target, bool has_languages) {
    return Schema{"tatoeba",
                  [=](const Json& each) {
                    Dialogue dialogue = Translation(
                        ColumnText(each, source), ColumnText(each, target),
                        has_languages ? LanguagePair{ColumnText(each, "1"), ColumnText(each, "2")}
                                      : LanguagePair());
                    dialogue.is_translation = has_languages;
                    return std::vector{std::move(dialogue)};
                  },
                  {"1", "2", "3", "4"},
                  std::format("Tatoeba's pairs, column {} into column {}", source, target)};
  };
  if (!Has(row, "1") || !Has(row, "2") || !Has(row, "3")) return std::nullopt;
  if (row.size() == 3 && cell("3").starts_with("CC")) return schema("1", "2", false);
  if (row.size() != 4) return std::nullopt;
  if (IsWholeNumber(cell("1")) && IsWholeNumber(cell("3"))) return schema("2", "4", false);
  if (IsLanguage(cell("1")) && IsLanguage(cell("2"))) return schema("3", "4", true);
  return std::nullopt;
}

std::optional<Schema> PredictionsSchema(const Json& row) {
  if (!Has(row, "source") || !Has(row, "prediction")) return std::nullopt;
  return Schema{
      "predictions",
      [](const Json& each) {
        Dialogue dialogue = Translation(ColumnText(each, Has(each, "input") ? "input" : "source"),
                                        ColumnText(each, "prediction"), {});
        dialogue.is_translation = Has(each, "source_language") || Has(each, "target_language");
        if (Trim(dialogue.turns[0].text).empty() || Trim(dialogue.turns[1].text).empty())
          dialogue.left_out = "with a blank input or prediction";
        return std::vector{std::move(dialogue)};
      },
      {"source", "input", "prediction", "reference", "references", "log_probability", "test_set",
       "choices", "losses"},
      "a job's inputs and its predictions"};
}

}  // namespace muster
