#include "worker/trainer/data/schemas/choices.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/columns.h"

namespace muster {
namespace {

constexpr std::array kAnswerWords = {"",           "as labels",         "as text",
                                     "as letters", "as numbers from 0", "as numbers from 1"};

struct Options {
  std::vector<std::string> texts;
  std::vector<std::string> labels;  // If the file names them.
};

bool IsBelebele(const Json& row) {
  return Has(row, "mc_answer1") && Has(row, "correct_answer_num");
}
std::string ListColumn(const Json& row) {
  return FirstColumn(row, {"choices", "endings", "options"});
}
std::string AnswerColumn(const Json& row) {
  return FirstColumn(row, {"answerKey", "answer", "label", "gold", "correct_answer_num"});
}

// A passage, a question, or one above the other. Empty if the row has neither.
std::string QuestionTemplate(const Json& row) {
  std::vector<std::string> parts;
  for (const std::string& column :
       {FirstColumn(row, {"flores_passage", "passage", "context", "ctx", "article"}),
        FirstColumn(row, {"question", "query", "prompt", "input", "source"})}) {
    if (!column.empty()) parts.push_back(Braced(column));
  }
  return Join(parts, "\n");
}

std::vector<std::string> TextsOfList(const Json& list) {
  std::vector<std::string> texts;
  for (const Json& item : list) {
    const Json& text = item.is_object() && item.contains("text") ? item["text"] : item;
    if (text.is_structured() || text.is_null()) FailInvalid("a choice is {}", Quoted(text.dump()));
    texts.push_back(text.is_string() ? text.get<std::string>() : text.dump());
  }
  return texts;
}

Options OptionsInList(const Json& list) {
  if (list.is_object() && list.contains("text"))
    return {TextsOfList(list["text"]), TextsOfList(list.value("label", Json::array()))};
  Options options{TextsOfList(list)};
  for (const auto& [key, item] : list.items()) {
    if (list.is_object()) options.labels.push_back(key);
    if (Has(item, "label")) options.labels.push_back(OptionalText(item, "label"));
  }
  return options;
}

Options ReadOptions(const Json& row, const std::vector<TextTemplate>& templates) {
  Options options;
  if (templates.size() == 1 && templates[0].IsOneColumn()) {
    options = OptionsInList(StructuredColumn(row, templates[0].Columns()[0]));
  } else {
    for (const TextTemplate& text : templates) options.texts.push_back(Render(text, row));
  }
  if (IsBelebele(row)) options.labels = {"1", "2", "3", "4"};
  if (options.texts.size() < 2 || options.texts.size() > kMaxChoices)
    FailInvalid("a question needs 2 to {} choices; it has {}", kMaxChoices, options.texts.size());
  if (std::ranges::any_of(options.texts, [](const auto& text) { return Trim(text).empty(); }))
    FailInvalid("a choice is empty; fill it in");
  return options;
}

AnswerPlaces PlacesOfAnswer(const std::string& text, const Options& options) {
  const auto within = [&](int64_t place) {
    return place >= 0 && place < std::ssize(options.texts) ? std::optional<size_t>(place)
                                                           : std::nullopt;
  };
  const auto find = [&](const std::vector<std::string>& names) {
    const auto found = std::ranges::find(names, text, Trim);
    return within(found == names.end() ? -1 : found - names.begin());
  };
  const int64_t number = ParseCount(text).value_or(-1);
  return {std::nullopt,        find(options.labels),
          find(options.texts), within(text.size() == 1 ? Lower(text)[0] - 'a' : -1),
          within(number),      within(std::max<int64_t>(number, 0) - 1)};
}

// With no kind that fits the whole file, each row is read in the first way that fits it.
size_t PlaceOfAnswer(const AnswerPlaces& places, AnswerKind kind, bool is_number,
                     const std::string& text, size_t choices) {
  using enum AnswerKind;
  for (const AnswerKind each :
       kind == kAuto ? std::vector{kLabel, kText, kLetter, kFromZero} : std::vector{kind}) {
    const std::optional<size_t> place = places.at(static_cast<size_t>(each));
    if (place && (kind != kAuto || each != kText || !is_number)) return *place;
  }
  FailInvalid("the answer {} is none of the {} choices{}; correct it, or set data.answers",
              Quoted(text), choices,
              kind == kAuto
                  ? ", by its text, its letter or its number from 0"
                  : std::format(", since answers are read as {}", NameIn(kAnswerKindNames, kind)));
}

std::vector<TextTemplate> ChoiceTemplates(const Json& row, const ReadingSettings& data) {
  std::vector<std::string> lines = data.choices;
  if (lines.empty() && IsBelebele(row))
    lines = {"{mc_answer1}", "{mc_answer2}", "{mc_answer3}", "{mc_answer4}"};
  // A job that names its output wants it written, unless it also names the choices.
  if (lines.empty() && data.target.empty() && HoldsStructure(row, ListColumn(row)))
    lines = {Braced(ListColumn(row))};
  return {lines.begin(), lines.end()};
}

}  // namespace

bool NamesChoices(const Json& row) {
  return IsBelebele(row) || (!ListColumn(row).empty() && !AnswerColumn(row).empty());
}

std::optional<Schema> ChoicesSchema(const Json& first_row, const ReadingSettings& data,
                                    const RowUse& use) {
  const std::vector<TextTemplate> choices = ChoiceTemplates(first_row, data);
  if (choices.empty() || !HasColumnsOf(first_row, choices[0])) return std::nullopt;
  const std::string question = !data.source.empty() ? data.source : QuestionTemplate(first_row);
  const bool has_answer = !data.target.empty() || !AnswerColumn(first_row).empty();
  if (question.empty() || !has_answer) {
    if (data.choices.empty()) return std::nullopt;
    FailInvalid(
        "can't tell the question and its answer from the columns {}; name them with "
        "data.source and data.target",
        Join(ColumnNames(first_row)));
  }
  const TextTemplate answer(!data.target.empty() ? data.target : Braced(AnswerColumn(first_row)));
  const AnswerKind kind = data.answers != AnswerKind::kAuto ? data.answers : use.reading.answers;
  Schema schema{"multiple choice", nullptr, TextTemplate(question).Columns(), "multiple choice"};
  if (kind != AnswerKind::kAuto)
    schema.meaning += std::format(", with answers {}", kAnswerWords.at(static_cast<size_t>(kind)));
  for (const TextTemplate& text : choices)
    std::ranges::move(text.Columns(), std::back_inserter(schema.columns));
  std::ranges::move(answer.Columns(), std::back_inserter(schema.columns));
  schema.read = [choices, answer, kind, surveys = use.surveys,
                 question = TextTemplate(question)](const Json& row) {
    const Options options = ReadOptions(row, choices);
    const std::string text(Trim(Render(answer, row)));
    const AnswerPlaces places = PlacesOfAnswer(text, options);
    const bool is_number =
        answer.IsOneColumn() && FindColumn(row, answer.Columns()[0])->is_number();
    const size_t place =
        surveys ? 0 : PlaceOfAnswer(places, kind, is_number, text, options.texts.size());
    return std::vector<Dialogue>{{.turns = {{Utterance::Role::kPlain, Render(question, row)},
                                            {Utterance::Role::kAssistant, options.texts[place]}},
                                  .choices = options.texts,
                                  .answer = place,
                                  .answer_places = places,
                                  .answer_is_number = is_number}};
  };
  return schema;
}

}  // namespace muster
