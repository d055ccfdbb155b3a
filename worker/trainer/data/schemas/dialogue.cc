#include "worker/trainer/data/schemas/dialogue.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/schemas.h"

namespace muster {
namespace {

std::optional<TextTemplate> TemplateIf(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(TextTemplate(text));
}

// Applies the settings that mean the same in every schema.
class Finisher {
 public:
  Finisher(const ReadingSettings& data, bool needs_targets)
      : every_reply_(data.every_reply),
        needs_targets_(needs_targets),
        prefix_(TemplateIf(data.prefix)),
        language_(TemplateIf(data.language)),
        task_(TemplateIf(data.task)),
        group_(TemplateIf(data.group)),
        source_language_(TemplateIf(data.source_language)),
        target_language_(TemplateIf(data.target_language)) {}

  void Finish(const Json& row, Dialogue& dialogue) const {
    if (language_) {
      dialogue.language = Render(*language_, row);
    } else if (dialogue.language.empty()) {
      dialogue.language =
          OptionalText(row, FirstColumn(row, {"language", "lang", "language_code"}));
    }
    ReadLanguages(row, dialogue);
    dialogue.task = task_ ? Render(*task_, row) : OptionalText(row, "task");
    if (group_) dialogue.group = Render(*group_, row);
    if (prefix_) {
      dialogue.prefix =
          prefix_->Render([&](const std::string& name) { return Field(row, dialogue, name); });
      dialogue.schema_names_target = false;
    }
    if (!dialogue.is_document) ChooseReplies(dialogue);
  }

 private:
  // A column, unless it is one of the languages that the row has been found to have.
  static std::string Field(const Json& row, const Dialogue& dialogue, const std::string& name) {
    const std::string& known = name == "language"          ? dialogue.language
                               : name == "source_language" ? dialogue.source_language
                                                           : dialogue.target_language;
    const bool is_language =
        name == "language" || (name.ends_with("_language") && !Has(row, name) &&
                               (name == "source_language" || name == "target_language"));
    return is_language && !known.empty() ? known : ColumnText(row, name);
  }

  void ReadLanguages(const Json& row, Dialogue& dialogue) const {
    const auto read = [&](const std::optional<TextTemplate>& key,
                          std::initializer_list<const char*> columns, std::string& language) {
      if (key) {
        language = key->Render([&](const std::string& name) { return Field(row, dialogue, name); });
      } else if (const std::string column = FirstColumn(row, columns); !column.empty()) {
        language = OptionalText(row, column);
      }
    };
    read(source_language_, {"source_language", "source_lang", "src_lang"},
         dialogue.source_language);
    read(target_language_, {"target_language", "target_lang", "tgt_lang"},
         dialogue.target_language);
    if (dialogue.language.empty() && target_language_) dialogue.language = dialogue.target_language;
  }

  void ChooseReplies(Dialogue& dialogue) const {
    bool asked = false;
    for (size_t i = 0; i < dialogue.turns.size(); ++i) {
      const Utterance& turn = dialogue.turns[i];
      if (turn.role != Utterance::Role::kAssistant) {
        asked |= turn.role != Utterance::Role::kSystem;
      } else if (asked && turn.trained) {
        dialogue.replies.push_back(i);
      }
    }
    if (!needs_targets_ && asked && dialogue.turns.back().role != Utterance::Role::kAssistant)
      dialogue.replies.push_back(dialogue.turns.size());
    if (dialogue.replies.empty()) FailInvalid("the conversation has no reply to a user's turn");
    if (!every_reply_) dialogue.replies.erase(dialogue.replies.begin(), dialogue.replies.end() - 1);
  }

  bool every_reply_;
  bool needs_targets_;
  std::optional<TextTemplate> prefix_, language_, task_, group_, source_language_, target_language_;
};

}  // namespace

void NoteBadRow(const ReadingSettings& data, const std::string& where, const std::string& cause,
                ReadReport& report) {
  if (!data.skip_bad_rows) FailInvalid("{}: {}", where, cause);
  if (report.skipped_rows++ == 0) report.first_skipped = where + ": " + cause;
}

ReadReport ReadDialogues(const DataSource& source, const ReadingSettings& data, RowUse use,
                         const std::function<void(Dialogue)>& visit) {
  const Finisher finisher(data, use.needs_targets);
  ReadReport report;
  std::optional<Schema> schema;
  RowSink sink;
  sink.refuse = [&](const std::string& cause, const std::string& where) {
    const bool advises = schema && !data.skip_bad_rows;
    NoteBadRow(data, where, cause + (advises ? " (data.bad_rows: skip passes over such rows)" : ""),
               report);
    if (!schema && report.skipped_rows >= 1000) FailInvalid("{}", report.first_skipped);
  };
  sink.take = [&](const Json& row, const std::string& where) {
    if (std::ranges::all_of(row, [](const Json& value) { return value.is_null(); }))
      return;  // Blank.
    std::vector<Dialogue> dialogues;
    try {
      if (!schema) schema = ChooseSchema(row, source, data, use);
      dialogues = schema->read(row);
      for (Dialogue& dialogue : dialogues) finisher.Finish(row, dialogue);
    } catch (const Error& error) {
      sink.refuse(error.what(), where);
      return;
    }
    report.schema = schema->name;
    report.prefix = schema->prefix;
    for (Dialogue& dialogue : dialogues) {
      dialogue.where = where;
      visit(std::move(dialogue));
    }
  };
  const auto knows = [&](const std::vector<std::string>& names) {
    return NamesASchema(names, data, use);
  };
  ReadRows(source, {data.encoding, data.header, knows}, sink);
  return report;
}

}  // namespace muster
