#include "worker/trainer/data/schemas/finisher.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/marks.h"

namespace muster {
namespace {

constexpr std::array kLanguageColumns = {"language", "lang", "language_code"};
constexpr std::array kSourceLanguageColumns = {"source_language", "source_lang", "src_lang"};
constexpr std::array kTargetLanguageColumns = {"target_language", "target_lang", "tgt_lang"};
constexpr std::array kIdColumns = {"id", "idx", "uid", "uuid", "_id", "index"};
constexpr size_t kMostRemembered = 100'000;

std::optional<TextTemplate> TemplateIf(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(TextTemplate(text));
}

// A column, unless it is one of the languages that the row has been found to have.
std::string Fill(const TextTemplate& text, const Json& row, const Dialogue& dialogue) {
  return text.Render([&](const std::string& name) {
    const auto either = [](const std::string& a, const std::string& b) {
      return a.empty() ? b : a;
    };
    const std::string known =
        name == "language"          ? either(dialogue.language, dialogue.direction.to)
        : name == "source_language" ? either(dialogue.source_language, dialogue.direction.from)
        : name == "target_language" ? either(dialogue.target_language, dialogue.direction.to)
                                    : "";
    return known.empty() ? ColumnText(row, name) : known;
  });
}

void Reverse(Dialogue& dialogue) {
  if (dialogue.turns.size() != 2 || !dialogue.choices.empty())
    FailInvalid("only an input and its output can change places; remove reverse, or <->");
  std::swap(dialogue.turns[0].text, dialogue.turns[1].text);
  dialogue.other_references.clear();
  if (dialogue.language == dialogue.direction.to && !dialogue.language.empty())
    dialogue.language = dialogue.direction.from;
  std::swap(dialogue.direction.from, dialogue.direction.to);
  std::swap(dialogue.source_language, dialogue.target_language);
  dialogue.is_translation = true;
}

// Whether the text already starts as the template would make it.
bool StartsLike(const std::string& text, const std::string& prefix) {
  const std::string_view fixed = Trim(std::string_view(prefix).substr(0, prefix.find('{')));
  return !fixed.empty() && text.starts_with(fixed);
}

}  // namespace

void AskForLanguage(const std::string& language, Dialogue& dialogue) {
  dialogue.prefix =
      TextTemplate(kTranslationPrefix).Render([&](const std::string&) { return language; });
  dialogue.prefix_template = kTranslationPrefix;
  dialogue.asks_in_words = true;
  dialogue.target_language = language;
}

Finisher::Finisher(const ReadingSettings& data, const RowUse& use)
    : data_(data),
      use_(use),
      prefix_(TemplateIf(data.prefix)),
      language_(TemplateIf(data.language)),
      task_(TemplateIf(data.task)),
      group_(TemplateIf(data.group)),
      source_language_(TemplateIf(data.source_language)),
      target_language_(TemplateIf(data.target_language)),
      trained_prefix_(TemplateIf(use.reading.trained_prefix)) {}

std::vector<std::string> Finisher::Columns() const {
  std::vector<std::string> columns = {"task"};
  for (const auto& names : {kLanguageColumns, kSourceLanguageColumns, kTargetLanguageColumns})
    columns.insert(columns.end(), names.begin(), names.end());
  for (const auto* text :
       {&prefix_, &language_, &task_, &group_, &source_language_, &target_language_}) {
    if (*text) std::ranges::move((*text)->Columns(), std::back_inserter(columns));
  }
  return columns;
}

void Finisher::Finish(const Json& row, std::vector<Dialogue>& dialogues) {
  const size_t given = dialogues.size();
  const Json* id = FindColumn(row, FirstColumn(row, kIdColumns));
  for (size_t i = 0; i < dialogues.size(); ++i) {
    if (!dialogues[i].left_out.empty()) continue;
    if (i < given) NameLanguages(row, dialogues[i]);
    if (i < given && use_.both_ways) Reverse(dialogues.emplace_back(Dialogue(dialogues[i])));
    Dialogue& dialogue = dialogues[i];
    if (id != nullptr && !id->is_structured()) dialogue.id = *id;
    dialogue.task = task_ ? Render(*task_, row) : OptionalText(row, "task");
    if (group_) dialogue.group = Render(*group_, row);
    AddPrefix(row, dialogue);
    if (!dialogue.is_document) ChooseReplies(dialogue);
  }
}

void Finisher::NameLanguages(const Json& row, Dialogue& dialogue) {
  if (language_) {
    dialogue.language = Render(*language_, row);
  } else if (dialogue.language.empty()) {
    dialogue.language = OptionalText(row, FirstColumn(row, kLanguageColumns));
  }
  const auto tell = [&](const LanguagePair& languages) {
    if (!languages.from.empty())
      dialogue.direction.from = dialogue.source_language = languages.from;
    if (!languages.to.empty()) dialogue.direction.to = dialogue.target_language = languages.to;
  };
  tell({OptionalText(row, FirstColumn(row, kSourceLanguageColumns)),
        OptionalText(row, FirstColumn(row, kTargetLanguageColumns))});
  if (use_.reverse) Reverse(dialogue);
  LanguagePair named{source_language_ ? Fill(*source_language_, row, dialogue) : "",
                     target_language_ ? Fill(*target_language_, row, dialogue) : ""};
  // A row that says it runs the other way is believed.
  const LanguagePair& own = dialogue.direction;
  if ((AreSame(own.from, named.to) || AreSame(own.to, named.from)) &&
      !AreSame(own.from, named.from) && !AreSame(own.to, named.to))
    std::swap(named.from, named.to);
  const bool follows_target = !dialogue.language.empty() && dialogue.language == own.to;
  tell(named);
  dialogue.is_translation |= (target_language_ || use_.both_ways) && !dialogue.is_document;
  Respell(dialogue.direction.from);
  Respell(dialogue.direction.to);
  const bool asks = use_.reading.asks_language && dialogue.is_translation;
  if (asks) tell(LanguagePair(dialogue.direction));
  // The names of aligned files give a language only where they set several apart.
  if (!language_ && ((follows_target && !target_language_) ||
                     (dialogue.language.empty() && (asks || target_language_))))
    dialogue.language = dialogue.direction.to;
}

bool Finisher::AreSame(const std::string& a, const std::string& b) {
  if (a.empty() || b.empty()) return false;
  if (sameness_.size() > kMostRemembered) sameness_.clear();
  const auto [entry, added] = sameness_.try_emplace({a.substr(0, 100), b.substr(0, 100)});
  if (added) entry->second = IsSameLanguage(entry->first.first, entry->first.second);
  return entry->second;
}

void Finisher::Respell(std::string& language) {
  const std::vector<std::string>& known = use_.reading.languages;
  if (language.empty() || language.size() > 100 || std::ranges::count(known, language) > 0) return;
  if (!spellings_.contains(language) && spellings_.size() > 1000) return;
  const auto [entry, added] = spellings_.try_emplace(language, language);
  for (const std::string& each : added ? std::span(known) : std::span<const std::string>()) {
    if (IsSameLanguage(each, language)) entry->second = each;
  }
  language = entry->second;
}

void Finisher::AddPrefix(const Json& row, Dialogue& dialogue) const {
  const auto use_prefix = [&](const TextTemplate& text, const std::string& written) {
    dialogue.prefix = Fill(text, row, dialogue);
    dialogue.prefix_template = written;
    dialogue.asks_in_words = false;
  };
  if (prefix_) return use_prefix(*prefix_, data_.prefix);
  if (dialogue.turns.empty() || !dialogue.prefix.empty() || dialogue.is_document) return;
  const std::string& text = dialogue.turns[0].text;
  if (use_.reading.asks_language && dialogue.is_translation) {
    if (!dialogue.direction.to.empty()) return AskForLanguage(dialogue.direction.to, dialogue);
    if (StartsLike(text, kTranslationPrefix) || Trim(text).empty()) return;
    FailInvalid(
        "the model writes several languages, and nothing says which one this row wants; set "
        "target_language, under data or for this corpus");
  }
  if (trained_prefix_ && !StartsLike(text, use_.reading.trained_prefix))
    use_prefix(*trained_prefix_, use_.reading.trained_prefix);
}

void Finisher::ChooseReplies(Dialogue& dialogue) const {
  bool asked = false;
  bool marked = false;
  for (size_t i = 0; i < dialogue.turns.size(); ++i) {
    const Utterance& turn = dialogue.turns[i];
    if (turn.role != Utterance::Role::kAssistant) {
      asked |= turn.role != Utterance::Role::kSystem;
    } else if (asked && turn.trained) {
      dialogue.replies.push_back(i);
    } else {
      marked |= asked;
    }
  }
  const bool ends_asking = asked && dialogue.turns.back().role != Utterance::Role::kAssistant;
  if (!use_.needs_targets && ends_asking) dialogue.replies.push_back(dialogue.turns.size());
  if (dialogue.replies.empty() && marked) {
    dialogue.left_out = kMarkedAsBad;
    return;
  }
  if (dialogue.replies.empty()) FailInvalid("the conversation has no reply to a user's turn");
  if (!data_.every_reply)
    dialogue.replies.erase(dialogue.replies.begin(), dialogue.replies.end() - 1);
}

}  // namespace muster
