#include "worker/trainer/data/schemas/prompts.h"

#include <algorithm>
#include <ranges>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/messages.h"

namespace muster {
namespace {

using Role = Utterance::Role;
using ColumnPair = std::pair<const char*, const char*>;

constexpr std::array kChatColumns = {"messages", "conversations", "conversation"};
constexpr std::array kSystemColumns = {"system", "system_prompt", "system_message"};
constexpr std::array kTemplateColumns = {"tools", "functions", "chat_template_kwargs"};
constexpr std::array kContextColumns = {"context", "passage"};
constexpr std::array<ColumnPair, 6> kUsualPairs = {{{"inputs", "targets"},
                                                    {"source", "target"},
                                                    {"input", "output"},
                                                    {"prompt", "response"},
                                                    {"prompt", "completion"},
                                                    {"question", "answer"}}};
// Any of the first goes with any of the second, in these orders of preference.
constexpr std::array kOtherInputs = {"src",
                                     "source_text",
                                     "src_text",
                                     "source_sentence",
                                     "sourceString",
                                     "input_text",
                                     "input_sentence",
                                     "question",
                                     "query",
                                     "prompt",
                                     "problem",
                                     "input",
                                     "inputs",
                                     "article",
                                     "document",
                                     "original",
                                     "original_text",
                                     "source",
                                     "text"};
constexpr std::array kOtherOutputs = {"tgt",
                                      "trg",
                                      "target_text",
                                      "tgt_text",
                                      "target_sentence",
                                      "targetString",
                                      "output_text",
                                      "output_sentence",
                                      "response",
                                      "answer",
                                      "completion",
                                      "solution",
                                      "output",
                                      "target",
                                      "targets",
                                      "translation",
                                      "translated_text",
                                      "references",
                                      "reference",
                                      "ref",
                                      "summary",
                                      "highlights"};

// How a row's prompt is made.
struct Prompt {
  std::vector<std::string> columns;
  std::string meaning;
  std::function<Dialogue(const Json&)> read;
};

// The columns that TRL gives to a chat template.
void AddTemplateInputs(const Json& row, Dialogue& dialogue) {
  for (const char* name : kTemplateColumns) {
    if (!Has(row, name)) continue;
    try {
      Json value = WithoutNulls(StructuredColumn(row, name));
      const bool are_tools = std::string_view(name) != "chat_template_kwargs";
      if (!value.empty() && value.is_array() != are_tools) dialogue.unused.insert(name);
      if (!value.empty() && value.is_array() == are_tools)
        (are_tools ? dialogue.tools : dialogue.template_variables) = std::move(value);
    } catch (const Error&) {
      dialogue.unused.insert(
          name);  // A column of this name that holds plain text is something else.
    }
  }
}

// Adds the system turn and the tools that a row may have beside its prompt.
Prompt WithSurroundings(Prompt prompt) {
  prompt.columns.insert(prompt.columns.end(), kSystemColumns.begin(), kSystemColumns.end());
  prompt.columns.insert(prompt.columns.end(), kTemplateColumns.begin(), kTemplateColumns.end());
  prompt.read = [read = prompt.read](const Json& row) {
    Dialogue dialogue = read(row);
    AddTemplateInputs(row, dialogue);
    std::vector<Utterance>& turns = dialogue.turns;
    const std::string column = FirstColumn(row, kSystemColumns);
    const std::string text = OptionalText(row, column);
    if (Trim(text).empty() || turns.empty()) return dialogue;
    if (turns[0].role == Role::kSystem) {
      if (turns[0].text != text) dialogue.unused.insert(column);
      return dialogue;
    }
    if (turns[0].role == Role::kPlain) turns[0].role = Role::kUser;
    turns.insert(turns.begin(), {Role::kSystem, text});
    return dialogue;
  };
  return prompt;
}

// Null unless the column holds turns, which a table has as text.
Json TurnsIn(const Json& row, const std::string& column, int64_t rules) {
  const Json* value = FindColumn(row, column);
  if (value == nullptr || !value->is_string()) {
    if (value != nullptr && value->is_object() && IsMessageList(Json::array({*value})))
      return Json::array({*value});
    return value != nullptr && IsMessageList(*value) ? *value : Json();
  }
  const std::string_view text = value->get_ref<const std::string&>();
  if (rules == 1 || (!text.starts_with("[{'") && !text.starts_with("[{\""))) return nullptr;
  try {
    const Json parsed = StructuredColumn(row, column);
    return IsMessageList(parsed) && Has(parsed[0], "content") ? parsed : Json();
  } catch (const Error&) {
    return nullptr;
  }
}

// A prompt may itself be a conversation, whose turns must stay apart to be dropped.
Prompt TemplatePrompt(const std::string& written, int64_t rules) {
  const TextTemplate text(written);
  Header columns = text.Columns();
  columns.insert(columns.end(), kTemplateColumns.begin(), kTemplateColumns.end());
  return {columns, written, [text, rules](const Json& row) {
            const Json turns = text.IsOneColumn() ? TurnsIn(row, text.Columns()[0], rules) : Json();
            Dialogue dialogue = turns.is_null()
                                    ? Dialogue{.turns = {{Role::kPlain, Render(text, row)}}}
                                    : ParseMessages(turns, rules);
            for (Utterance& turn : dialogue.turns) turn.trained = false;
            AddTemplateInputs(row, dialogue);
            return dialogue;
          }};
}

// As text, or as JSON if it is a list or an object.
std::string AnyText(const Json& row, const std::string& column) {
  const Json* value = FindColumn(row, column);
  if (value == nullptr || !value->is_structured()) return OptionalText(row, column);
  return value->empty() ? "" : value->dump();
}

// A column, after any instruction and context that the row has for it.
Prompt ColumnPrompt(const Json& first_row, const std::string& column, int64_t rules) {
  Prompt prompt = TemplatePrompt(Braced(column), rules);
  if (rules == 1) return prompt;
  std::vector<std::string> before;
  for (const std::string& name :
       {FirstColumn(first_row, {"instruction"}), FirstColumn(first_row, kContextColumns)}) {
    if (name.empty()) continue;
    before.push_back(name);
    prompt.columns.push_back(name);
  }
  for (const std::string& name : before | std::views::reverse)
    prompt.meaning = std::format("{} and {}", Braced(name), prompt.meaning);
  prompt.read = [read = prompt.read, before](const Json& row) {
    Dialogue dialogue = read(row);
    for (const std::string& name : before | std::views::reverse) {
      const std::string text = AnyText(row, name);
      if (!Trim(text).empty() && !dialogue.turns.empty()) {
        dialogue.turns.back().text.insert(0, text + "\n\n");
        dialogue.turns.back().parts = nullptr;
      }
    }
    return dialogue;
  };
  return WithSurroundings(std::move(prompt));
}

Prompt ChatPrompt(const std::string& column, int64_t rules) {
  return WithSurroundings(
      {{column}, "the turns in " + Braced(column), [column, rules](const Json& row) {
         if (!Has(row, column)) ColumnText(row, column);  // For its error.
         return ParseMessages(StructuredColumn(row, column), rules);
       }});
}

Prompt AlpacaPrompt(int64_t rules) {
  const auto read = [rules](const Json& row) {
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
    const std::vector<std::string> inputs =
        rules == 1 ? std::vector{OptionalText(row, FirstColumn(row, {"input", "context"}))}
                   : std::vector{AnyText(row, "input"), AnyText(row, "context")};
    for (const std::string& input : inputs) {
      if (!Trim(input).empty()) prompt += (prompt.empty() ? "" : "\n\n") + input;
    }
    dialogue.turns.push_back({dialogue.turns.empty() ? Role::kPlain : Role::kUser, prompt});
    return dialogue;
  };
  return WithSurroundings(
      {{"instruction", "input", "context", "history"}, "{instruction} and any {input}", read});
}

// A reply may be turns, or a list of references.
void AddReply(const Json& row, const TextTemplate& target, int64_t rules, Dialogue& dialogue) {
  const std::string column = target.IsOneColumn() && rules > 1 ? target.Columns()[0] : "";
  const Json* value = FindColumn(row, column);
  if (const Json turns = TurnsIn(row, column, rules); !turns.is_null()) {
    Dialogue reply = ParseMessages(turns, rules);
    if (dialogue.turns.size() == 1 && dialogue.turns[0].role == Role::kPlain &&
        reply.turns.size() > 1)
      dialogue.turns[0].role = Role::kUser;
    dialogue.turns.insert(dialogue.turns.end(), reply.turns.begin(), reply.turns.end());
    dialogue.unused.merge(reply.unused);
  } else if (value != nullptr && value->is_array() && !value->empty() &&
             std::ranges::all_of(*value, &Json::is_string)) {
    dialogue.turns.push_back({Role::kAssistant, value->front()});
    dialogue.other_references.assign(value->begin() + 1, value->end());
  } else {
    dialogue.turns.push_back({Role::kAssistant, Render(target, row)});
  }
}

Schema ReplySchema(std::string name, Prompt prompt, const std::string& target, int64_t rules) {
  const TextTemplate reply(target);
  std::ranges::move(reply.Columns(), std::back_inserter(prompt.columns));
  return {std::move(name),
          [read = prompt.read, reply, rules, has_target = !target.empty()](const Json& row) {
            Dialogue dialogue = read(row);
            if (has_target) AddReply(row, reply, rules, dialogue);
            return std::vector{std::move(dialogue)};
          },
          prompt.columns,
          target.empty() ? prompt.meaning : std::format("{} into {}", prompt.meaning, target)};
}

std::vector<Dialogue> ReadM2Lingual(const Json& row, int64_t rules) {
  // The other columns hold only the first exchange, and the later prompts without their replies.
  Dialogue dialogue = ParseMessages(StructuredColumn(row, "conversation"), rules);
  dialogue.group = OptionalText(row, "seed_prompt");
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
  dialogue.prefix_template = "[LANGUAGE: {language}] [TASK: {task}]\n";
  return {dialogue};
}

// Anthropic's way to write a whole conversation as one text.
Json TurnsOfTranscript(std::string_view text) {
  Json turns = Json::array();
  while (text.starts_with("\n\nHuman:") || text.starts_with("\n\nAssistant:")) {
    const size_t colon = text.find(':');
    const bool human = text[2] == 'H';
    const size_t end = std::min(text.find(human ? "\n\nAssistant:" : "\n\nHuman:"), text.size());
    turns.push_back({{"role", human ? "user" : "assistant"},
                     {"content", Trim(text.substr(colon + 1, end - colon - 1))}});
    text.remove_prefix(end);
  }
  return turns;
}

// Nothing if no column is like a prompt.
std::optional<Prompt> AnyPrompt(const Json& row, const ReadingSettings& data) {
  if (!data.source.empty()) return TemplatePrompt(data.source, data.rules);
  if (const std::string chat = FirstColumn(row, {"conversations", "messages", "input.messages"});
      !chat.empty())
    return ChatPrompt(chat, data.rules);
  if (Has(row, "instruction")) return AlpacaPrompt(data.rules);
  const std::string column =
      FirstColumn(row, {"prompt", "question", "input", "query", "inputs", "source"});
  return column.empty() ? std::nullopt : std::optional(ColumnPrompt(row, column, data.rules));
}

std::optional<Schema> PreferenceSchema(const Json& first_row, const ReadingSettings& data) {
  const std::string chosen =
      FirstColumn(first_row, {"chosen", "chosen_response", "response_chosen", "preferred_output"});
  const std::string rejected = FirstColumn(
      first_row, {"rejected", "rejected_response", "response_rejected", "non_preferred_output"});
  // Columns of these names may also be marks on another reply.
  if (chosen.empty() || data.FirstRules() || FindColumn(first_row, chosen)->is_boolean() ||
      FindColumn(first_row, chosen)->is_number())
    return std::nullopt;
  const std::optional<Prompt> prompt = AnyPrompt(first_row, data);
  Schema schema{"preference", nullptr, prompt ? prompt->columns : Header(),
                std::format("preference data, of which only {} is trained on", Braced(chosen))};
  schema.columns.insert(schema.columns.end(),
                        {chosen, rejected, "prompt", "score_chosen", "score_rejected"});
  schema.read = [prompt, chosen, rules = data.rules](const Json& row) {
    Json turns = TurnsIn(row, chosen, rules);
    if (turns.is_null()) turns = TurnsOfTranscript(OptionalText(row, chosen));
    Dialogue dialogue = ParseMessages(turns, rules);
    if (std::ranges::count(dialogue.turns, Role::kUser, &Utterance::role) > 0) {
      dialogue = WithSurroundings({.read = [&](const Json&) { return dialogue; }}).read(row);
    } else if (prompt) {
      dialogue = prompt->read(row);
      // A conversation may end with one of the two replies.
      if (!dialogue.turns.empty() && dialogue.turns.back().role == Role::kAssistant)
        dialogue.turns.pop_back();
      AddReply(row, TextTemplate(Braced(chosen)), rules, dialogue);
    } else {
      FailInvalid("no column has the prompt that {} answers; name it with data.source",
                  Quoted(chosen));
    }
    for (size_t i = 0; i + 1 < dialogue.turns.size(); ++i) dialogue.turns[i].trained = false;
    return std::vector{std::move(dialogue)};
  };
  return schema;
}

Schema PairSchema(const Json& row, const std::string& source, const std::string& target,
                  int64_t rules) {
  return ReplySchema(
      source == "inputs" && target == "targets" ? "aya" : std::format("{}/{}", source, target),
      ColumnPrompt(row, source, rules), Braced(target), rules);
}

// Columns such as ref1 and ref2, in the row's order.
std::vector<std::string> NumberedReferences(const Json& row) {
  std::vector<std::string> names;
  for (const auto& member : row.items()) {
    const std::string name = Lower(member.key());
    const size_t end = name.find_last_not_of("0123456789");
    if (end == name.npos || end + 1 == name.size() || names.size() >= 100) continue;
    std::string stem = name.substr(0, end + 1);
    if (stem.ends_with('_') || stem.ends_with(' ')) stem.pop_back();
    if (stem == "ref" || stem == "reference" || stem == "target") names.push_back(member.key());
  }
  return names;
}

}  // namespace

Schema TemplateSchema(std::string name, const std::string& source, const std::string& target,
                      const ReadingSettings& data) {
  return ReplySchema(std::move(name), TemplatePrompt(source, data.rules), target, data.rules);
}

std::optional<Schema> WellKnownSchema(const Json& row, const ReadingSettings& data) {
  const int64_t rules = data.rules;
  if (std::optional<Schema> preference = PreferenceSchema(row, data)) return preference;
  const std::string chat = FirstColumn(row, kChatColumns);
  const bool m2lingual =
      !FirstColumn(row, {"seed_prompt", "evolved_user_prompt", "no_of_turns"}).empty();
  if (m2lingual && (chat == "conversation" || Has(row, "output_assistant_reply"))) {
    return Schema{"m2lingual",
                  [rules](const Json& each) { return ReadM2Lingual(each, rules); },
                  {"conversation", "seed_prompt", "evolved_user_prompt", "output_assistant_reply",
                   "evolved_multiturn_prompt", "task_evol_type", "multiturn_evol_type"},
                  "M2Lingual's conversations"};
  }
  if (!chat.empty())
    return ReplySchema(chat == "conversations" ? "sharegpt" : "messages", ChatPrompt(chat, rules),
                       "", rules);
  if (const std::string output = FirstColumn(row, {"output", "response"});
      Has(row, "instruction") && !output.empty())
    return ReplySchema("alpaca", AlpacaPrompt(rules), Braced(output), rules);
  for (const auto& [source, target] : kUsualPairs) {
    if (Has(row, source) && Has(row, target)) return PairSchema(row, source, target, rules);
  }
  return std::nullopt;
}

std::optional<Schema> LesserKnownSchema(const Json& row, const ReadingSettings& data) {
  if (const std::string chat =
          FirstColumn(row, {"contents", "dialogue", "dialog", "chat", "turns"});
      !chat.empty() && IsMessageList(*FindColumn(row, chat)))
    return ReplySchema("messages", ChatPrompt(chat, data.rules), "", data.rules);
  const std::string source = FirstColumn(row, kOtherInputs);
  std::vector<std::string> targets = NumberedReferences(row);
  if (const std::string named = FirstColumn(row, kOtherOutputs); !named.empty()) {
    if (named != "ref" && named != "reference") targets.clear();
    targets.insert(targets.begin(), named);
  }
  if (targets.empty()) return std::nullopt;
  if (Has(row, "instruction") && (source.empty() || source == "input" || source == "source"))
    return ReplySchema("alpaca", AlpacaPrompt(data.rules), Braced(targets[0]), data.rules);
  if (source.empty()) return std::nullopt;
  Schema schema = PairSchema(row, source, targets[0], data.rules);
  schema.columns.insert(schema.columns.end(), targets.begin(), targets.end());
  schema.read = [read = schema.read, targets](const Json& each) {
    std::vector<Dialogue> dialogues = read(each);
    for (const std::string& column : std::span(targets).subspan(1)) {
      if (std::string text = OptionalText(each, column); !Trim(text).empty())
        dialogues[0].other_references.push_back(std::move(text));
    }
    return dialogues;
  };
  return schema;
}

std::optional<Schema> InputsAloneSchema(const Json& row, const ReadingSettings& data) {
  if (Has(row, "instruction"))
    return ReplySchema("alpaca", AlpacaPrompt(data.rules), "", data.rules);
  std::string column = FirstColumn(row, {"prompt", "question", "input", "inputs", "text", "src",
                                         "source_text", "input_text", "source"});
  if (column.empty() && row.size() == 1 && Has(row, "1")) column = "1";
  if (column.empty()) return std::nullopt;
  return ReplySchema("text", ColumnPrompt(row, column, data.rules), "", data.rules);
}

std::optional<Schema> NamedSchema(const Json& row, const ReadingSettings& data,
                                  bool needs_targets) {
  if (data.target.empty()) {
    if (std::optional<Schema> preference = PreferenceSchema(row, data)) return preference;
  }
  std::string target = data.target;
  if (target.empty())
    target = Braced(
        FirstColumn(row, {"target", "output", "targets", "response", "completion", "answer"}));
  if (target.empty()) target = Braced(FirstColumn(row, kOtherOutputs));
  if (target.empty() && needs_targets) return std::nullopt;
  if (!data.source.empty()) return TemplateSchema("template", data.source, target, data);
  if (Has(row, "instruction"))
    return ReplySchema("template", AlpacaPrompt(data.rules), target, data.rules);
  // A column called `source` often says where a row came from, so it is the last resort.
  std::string source = data.FirstRules()
                           ? FirstColumn(row, {"source", "input", "inputs", "prompt", "question"})
                           : FirstColumn(row, kOtherInputs);
  for (const auto& [input, output] : kUsualPairs | std::views::reverse) {
    if (!data.FirstRules() && Has(row, input) && Has(row, output)) source = input;
  }
  if (source.empty()) return std::nullopt;
  return ReplySchema("template", ColumnPrompt(row, source, data.rules), target, data.rules);
}

}  // namespace muster
