#include "worker/trainer/data/schemas/choices.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/columns.h"

namespace muster {
namespace {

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

bool HoldsAList(const Json& row, const std::string& column) {
  const Json* value = FindColumn(row, column);
  if (value == nullptr || !value->is_string()) return value != nullptr && value->is_structured();
  const std::string_view text = Trim(value->get_ref<const std::string&>());
  return text.starts_with('[') || text.starts_with('{');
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

size_t PlaceOfAnswer(const Json& row, const TextTemplate& answer, const Options& options) {
  const std::string text(Trim(Render(answer, row)));
  const bool is_number = answer.IsOneColumn() && FindColumn(row, answer.Columns()[0])->is_number();
  const auto find = [&](const std::vector<std::string>& names) -> std::optional<int64_t> {
    const auto found = std::ranges::find(names, text, Trim);
    return found == names.end() ? std::nullopt : std::optional(found - names.begin());
  };
  std::optional<int64_t> place = find(options.labels);
  if (!place && !is_number) place = find(options.texts);
  if (const char letter = Lower(text)[0]; !place && text.size() == 1 && letter >= 'a')
    place = letter - 'a';
  if (!place) place = ParseCount(text);
  if (!place || *place < 0 || *place >= std::ssize(options.texts)) {
    FailInvalid(
        "the answer {} is none of the {} choices; give its text, its letter, or its number from 0",
        Quoted(text), options.texts.size());
  }
  return *place;
}

std::vector<TextTemplate> ChoiceTemplates(const Json& row, const ReadingSettings& data) {
  std::vector<std::string> lines = data.choices;
  if (lines.empty() && IsBelebele(row))
    lines = {"{mc_answer1}", "{mc_answer2}", "{mc_answer3}", "{mc_answer4}"};
  // A job that names its output wants it written, unless it also names the choices.
  if (lines.empty() && data.target.empty() && HoldsAList(row, ListColumn(row)))
    lines = {Braced(ListColumn(row))};
  return {lines.begin(), lines.end()};
}

}  // namespace

bool NamesChoices(const Json& row) {
  return IsBelebele(row) || (!ListColumn(row).empty() && !AnswerColumn(row).empty());
}

std::optional<Schema> ChoicesSchema(const Json& first_row, const ReadingSettings& data) {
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
  return Schema{"multiple choice",
                [choices, answer, question = TextTemplate(question)](const Json& row) {
                  const Options options = ReadOptions(row, choices);
                  const size_t place = PlaceOfAnswer(row, answer, options);
                  return std::vector<Dialogue>{
                      {.turns = {{Utterance::Role::kPlain, Render(question, row)},
                                 {Utterance::Role::kAssistant, options.texts[place]}},
                       .choices = options.texts,
                       .answer = place}};
                }};
}

}  // namespace muster
