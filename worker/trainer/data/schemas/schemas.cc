#include "worker/trainer/data/schemas/schemas.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/choices.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/messages.h"

namespace muster {
namespace {

using Role = Utterance::Role;
using Dialogues = std::vector<Dialogue>;

constexpr size_t kMaxRepeatedSourceBytes = size_t{64} << 20;

Dialogue Pair(std::string source, std::string target) {
  return {.turns = {{Role::kPlain, std::move(source)}, {Role::kAssistant, std::move(target)}}};
}

constexpr const char* kTranslationPrefix = "translate to {language}: ";

void AskForLanguage(const std::string& language, Dialogue& dialogue) {
  dialogue.prefix =
      TextTemplate(kTranslationPrefix).Render([&](const std::string&) { return language; });
  dialogue.schema_names_target = true;
  dialogue.target_language = language;
}

// The columns that TRL gives to a chat template.
void AddTemplateInputs(const Json& row, Dialogue& dialogue) {
  try {
    if (Json tools = StructuredColumn(row, "tools"); tools.is_array() && !tools.empty())
      dialogue.tools = WithoutNulls(std::move(tools));
    dialogue.template_variables = WithoutNulls(StructuredColumn(row, "chat_template_kwargs"));
  } catch (const Error&) {
    // A column of this name that holds plain text is something else.
    dialogue.template_variables = nullptr;
  }
}

void AddSystemTurn(const Json& row, Dialogue& dialogue) {
  const std::string text = OptionalText(row, FirstColumn(row, {"system", "system_prompt"}));
  if (Trim(text).empty() || dialogue.turns.empty() || dialogue.turns[0].role == Role::kSystem)
    return;
  if (dialogue.turns[0].role == Role::kPlain) dialogue.turns[0].role = Role::kUser;
  dialogue.turns.insert(dialogue.turns.begin(), {Role::kSystem, text});
}

Dialogues ReadM2Lingual(const Json& row) {
  // The other columns hold only the first exchange, and the later prompts without their replies.
  Dialogue dialogue{.turns = ParseMessages(StructuredColumn(row, "conversation")),
                    .group = OptionalText(row, "seed_prompt")};
  if (dialogue.turns.empty()) {
    const std::string evolved = OptionalText(row, "evolved_user_prompt");
    const std::string prompt = Trim(evolved).empty() ? dialogue.group : evolved;
    const std::string reply = OptionalText(row, "output_assistant_reply");
    if (Trim(prompt).empty()) FailInvalid("the row has neither a conversation nor a prompt");
    dialogue.turns = {{Role::kUser, prompt}};
    if (!Trim(reply).empty()) dialogue.turns.push_back({Role::kAssistant, reply});
  }
  std::vector<std::string> tags;
  for (const auto& [column, tag] : {std::pair("language", "LANGUAGE"), std::pair("task", "TASK")}) {
    if (const std::string text = OptionalText(row, column); !text.empty())
      tags.push_back(std::format("[{}: {}]", tag, text));
  }
  if (!tags.empty()) dialogue.prefix = Join(tags, " ") + "\n";
  return {dialogue};
}

Schema ChatSchema(const std::string& column) {
  return {column == "conversations" ? "sharegpt" : "messages", [column](const Json& row) {
            if (!Has(row, column)) ColumnText(row, column);  // For its error.
            Dialogue dialogue{.turns = ParseMessages(StructuredColumn(row, column))};
            AddTemplateInputs(row, dialogue);
            AddSystemTurn(row, dialogue);
            return Dialogues{dialogue};
          }};
}

Schema AlpacaSchema(const std::string& output) {
  return {"alpaca", [output](const Json& row) {
            Dialogue dialogue;
            for (const Json& exchange : StructuredColumn(row, "history")) {
              if (!exchange.is_array() || exchange.size() != 2 || !exchange[0].is_string() ||
                  !exchange[1].is_string())
                FailInvalid("history must be a list of [prompt, reply] pairs");
              dialogue.turns.insert(dialogue.turns.end(),
                                    {{Role::kUser, exchange[0]}, {Role::kAssistant, exchange[1]}});
            }
            if (dialogue.turns.size() > kMaxTurns)
              FailInvalid("the history has more than {} turns; split it", kMaxTurns);
            std::string prompt = ColumnText(row, "instruction");
            const std::string input = OptionalText(row, FirstColumn(row, {"input", "context"}));
            if (!Trim(input).empty()) prompt += (prompt.empty() ? "" : "\n\n") + input;
            dialogue.turns.push_back({dialogue.turns.empty() ? Role::kPlain : Role::kUser, prompt});
            if (!output.empty())
              dialogue.turns.push_back({Role::kAssistant, ColumnText(row, output)});
            AddSystemTurn(row, dialogue);
            return Dialogues{dialogue};
          }};
}

// From the first row's first language into each of the others.
Schema TranslationSchema(const Json& first_row) {
  const Json first = StructuredColumn(first_row, "translation");
  if (!first.is_object() || first.size() < 2)
    FailInvalid("translation must be an object with a text for each of two or more languages");
  return {"translation",
          [from = first.begin().key(), many = first.size() > 2](const Json& row) {
            const Json texts = StructuredColumn(row, "translation");
            const std::string source = ColumnText(texts, from);
            Dialogues dialogues;
            for (const auto& [language, text] : texts.items()) {
              if (language == from || text.is_null()) continue;
              if (source.size() * (dialogues.size() + 1) > kMaxRepeatedSourceBytes) {
                FailInvalid(
                    "the text in {}, once for each other language, is more than the limit of 64 "
                    "MiB; split the row",
                    Quoted(from));
              }
              // Looking each language up in the whole row would take quadratic time.
              const Json alone = Json::object({{language, text}});
              Dialogue& dialogue =
                  dialogues.emplace_back(Pair(source, ColumnText(alone, language)));
              dialogue.language = language;
              dialogue.source_language = from;
              dialogue.target_language = language;
              if (many) AskForLanguage(language, dialogue);
            }
            if (dialogues.empty()) FailInvalid("translation has no text but {}", Quoted(from));
            return dialogues;
          },
          first.size() > 2 ? kTranslationPrefix : ""};
}

Schema AlignedSchema(bool one_of_many) {
  return {"aligned files",
          [one_of_many](const Json& row) {
            Dialogue dialogue = Pair(row["source"], row["target"]);
            if (one_of_many) AskForLanguage(OptionalText(row, "language"), dialogue);
            return Dialogues{dialogue};
          },
          one_of_many ? kTranslationPrefix : ""};
}

// An empty `target` is none.
Schema TemplateSchema(std::string name, const std::string& source, const std::string& target) {
  return {std::move(name), [source = TextTemplate(source), target = TextTemplate(target),
                            has_target = !target.empty()](const Json& row) {
            Dialogue dialogue;
            // A prompt may itself be a conversation, whose turns must stay apart to be dropped.
            const Json* column =
                source.IsOneColumn() ? FindColumn(row, source.Columns()[0]) : nullptr;
            if (column != nullptr && IsMessageList(*column)) {
              dialogue.turns = ParseMessages(*column);
              for (Utterance& turn : dialogue.turns) turn.trained = false;
              AddTemplateInputs(row, dialogue);
            } else {
              dialogue.turns = {{Role::kPlain, Render(source, row)}};
            }
            if (has_target) dialogue.turns.push_back({Role::kAssistant, Render(target, row)});
            return Dialogues{dialogue};
          }};
}

std::optional<Schema> WithTemplates(const Json& row, const ReadingSettings& data,
                                    bool needs_targets) {
  const std::string source =
      !data.source.empty()
          ? data.source
          : Braced(Has(row, "instruction")
                       ? ""
                       : FirstColumn(row, {"source", "input", "inputs", "prompt", "question"}));
  const std::string target = !data.target.empty()
                                 ? data.target
                                 : Braced(FirstColumn(row, {"target", "output", "targets",
                                                            "response", "completion", "answer"}));
  if (source.empty() || (target.empty() && needs_targets)) return std::nullopt;
  return TemplateSchema("template", source, target);
}

std::optional<Schema> WithTargets(const Json& row) {
  const std::string chat = FirstColumn(row, {"messages", "conversations", "conversation"});
  const bool m2lingual =
      !FirstColumn(row, {"seed_prompt", "evolved_user_prompt", "no_of_turns"}).empty();
  if (m2lingual && (chat == "conversation" || Has(row, "output_assistant_reply")))
    return Schema{"m2lingual", ReadM2Lingual, "[LANGUAGE: {language}] [TASK: {task}]\n"};
  if (!chat.empty()) return ChatSchema(chat);
  if (Has(row, "instruction")) {
    if (const std::string output = FirstColumn(row, {"output", "response"}); !output.empty())
      return AlpacaSchema(output);
  }
  if (Has(row, "inputs") && Has(row, "targets"))
    return TemplateSchema("aya", "{inputs}", "{targets}");
  for (const auto& [source, target] :
       {std::pair("source", "target"), std::pair("input", "output"),
        std::pair("prompt", "response"), std::pair("prompt", "completion"),
        std::pair("question", "answer")}) {
    if (Has(row, source) && Has(row, target))
      return TemplateSchema(std::format("{}/{}", source, target), Braced(source), Braced(target));
  }
  return std::nullopt;
}

std::optional<Schema> WithNoTargets(const Json& row) {
  if (Has(row, "instruction")) return AlpacaSchema("");
  std::string column =
      FirstColumn(row, {"prompt", "question", "input", "inputs", "text", "source"});
  if (column.empty() && row.size() == 1 && Has(row, "1")) column = "1";
  return column.empty() ? std::nullopt : std::optional(TemplateSchema("text", Braced(column), ""));
}

std::optional<Schema> DocumentSchema(const Json& row, const TextTemplate& text) {
  if (!HasColumnsOf(row, text)) return std::nullopt;
  return Schema{
      "documents", [text](const Json& each) {
        std::string document = Render(text, each);
        if (Trim(document).empty()) return Dialogues{};
        return Dialogues{{.turns = {{Role::kPlain, std::move(document)}}, .is_document = true}};
      }};
}

// A job's files may be of several kinds, such as documents to train on and questions to test on.
std::optional<Schema> DocumentsOrChoices(const Json& row, const ReadingSettings& data, RowUse use) {
  if (!use.needs_targets) return std::nullopt;
  if (std::optional<Schema> choices = ChoicesSchema(row, data)) return choices;
  if (!data.text.empty()) return DocumentSchema(row, TextTemplate(data.text));
  if (use.documents != RowUse::Documents::kFirst) return std::nullopt;
  return DocumentSchema(row, TextTemplate("{text}"));
}

[[noreturn]] void FailUnknownSchema(const Json& row) {
  const std::vector<std::string> columns = ColumnNames(row);
  if (Has(row, "text") && columns.size() == (Has(row, "id") ? 2U : 1U)) {
    FailInvalid(
        "plain text has no outputs; pair it with a file of them, as in \"en.txt -> de.txt\", or "
        "use it with kind: generate, or with train.objective: text or spans");
  }
  // Long text is likelier to be wanted than an id or a label.
  std::vector<std::string> longest = columns;
  std::ranges::stable_sort(longest, std::greater(),
                           [&](const std::string& name) { return OptionalText(row, name).size(); });
  longest.resize(2, longest.front());
  std::ranges::stable_sort(
      longest, {}, [&](const std::string& name) { return std::ranges::find(columns, name); });
  std::string shown = row.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (shown.size() > 300) shown.replace(300, shown.npos, "…");
  FailInvalid(
      "can't tell the input and the output from the columns {}; name them, as in data: {{source: "
      "\"{}\", target: \"{}\"}}. The row is {}",
      Join(columns), Braced(longest[0]), Braced(longest[1]), Printable(shown));
}

}  // namespace

Schema ChooseSchema(const Json& row, const DataSource& source, const ReadingSettings& data,
                    RowUse use) {
  std::optional<Schema> schema = DocumentsOrChoices(row, data, use);
  if (schema) return *schema;
  if (!data.source.empty() || !data.target.empty()) {
    schema = WithTemplates(row, data, use.needs_targets);
  } else if (source.targets) {
    schema = AlignedSchema(source.one_of_many);
  } else if (std::optional<Schema> known = WithTargets(row)) {
    schema = std::move(known);
  } else if (Has(row, "translation") &&
             (row.size() == 1 || FindColumn(row, "translation")->is_object())) {
    schema = TranslationSchema(row);
  } else if (row.size() == 2 && Has(row, "1") && Has(row, "2")) {
    schema = TemplateSchema("two columns", "{1}", "{2}");
  } else if (!use.needs_targets) {
    schema = WithNoTargets(row);
  } else if (use.documents != RowUse::Documents::kNever) {
    schema = DocumentSchema(row, TextTemplate("{text}"));
  }
  if (!schema && !data.text.empty()) Render(TextTemplate(data.text), row);  // For its error.
  if (!schema) FailUnknownSchema(row);
  return *schema;
}

bool NamesASchema(const std::vector<std::string>& cells, const ReadingSettings& data, RowUse use) {
  Json row = Json::object();
  for (const std::string& cell : cells) {
    if (!cell.empty()) row[cell] = "";
  }
  for (const std::string& text : {data.source + data.target, data.text, Join(data.choices)}) {
    std::vector<std::string> wanted = TextTemplate(text).Columns();
    std::erase_if(wanted, [](const std::string& name) { return ParseCount(name).has_value(); });
    if (!wanted.empty() &&
        std::ranges::all_of(wanted, [&](const std::string& name) { return Has(row, name); }))
      return true;
  }
  if (NamesChoices(row)) return true;
  if (Has(row, "text") && (use.documents != RowUse::Documents::kNever || Has(row, "id")))
    return true;
  // Two columns may be words and their translations, and one of those words may be "conversation".
  if (row.size() == 2 && !FirstColumn(row, {"messages", "conversations", "conversation"}).empty() &&
      !Has(row, "id"))
    return false;
  return WithTargets(row) || (row.size() == 1 && Has(row, "translation")) ||
         (!use.needs_targets && (row.size() != 2 || Has(row, "id") || Has(row, "language")) &&
          !Has(row, "1") && WithNoTargets(row));
}

}  // namespace muster
