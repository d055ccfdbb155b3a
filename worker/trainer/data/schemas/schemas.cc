#include "worker/trainer/data/schemas/schemas.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/choices.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/prompts.h"
#include "worker/trainer/data/schemas/translation.h"

namespace muster {
namespace {

std::optional<Schema> DocumentSchema(const Json& row, const std::string& written) {
  const TextTemplate text(written);
  if (!HasColumnsOf(row, text)) return std::nullopt;
  return Schema{
      "documents",
      [text](const Json& each) {
        std::string document = Render(text, each);
        if (Trim(document).empty()) return std::vector<Dialogue>();
        return std::vector<Dialogue>{
            {.turns = {{Utterance::Role::kPlain, std::move(document)}}, .is_document = true}};
      },
      text.Columns(), "a document in each " + written};
}

// A job's files may be of several kinds, such as documents to train on and questions to test on.
std::optional<Schema> DocumentsOrChoices(const Json& row, const ReadingSettings& data,
                                         const RowUse& use) {
  if (!use.needs_targets) return std::nullopt;
  if (std::optional<Schema> choices = ChoicesSchema(row, data, use)) return choices;
  if (!data.text.empty()) return DocumentSchema(row, data.text);
  return use.documents == RowUse::Documents::kFirst ? DocumentSchema(row, "{text}") : std::nullopt;
}

// Lines to translate, whose language the file's name may give.
Schema AsTextToTranslate(Schema schema, const DataSource& source, const RowUse& use) {
  schema.read = [read = schema.read, from = source.from,
                 asks = use.reading.asks_language](const Json& row) {
    std::vector<Dialogue> dialogues = read(row);
    dialogues[0].direction.from = from;
    dialogues[0].is_translation = asks;
    return dialogues;
  };
  return schema;
}

// Templates say what the model reads, and the files' names still say which direction that is.
Schema WithDirectionOf(const Schema& aligned, Schema schema) {
  schema.read = [read = schema.read, plain = aligned.read](const Json& row) {
    std::vector<Dialogue> dialogues = read(row);
    dialogues[0].direction = plain(row)[0].direction;
    return dialogues;
  };
  return schema;
}

std::optional<Schema> SchemaByColumns(const Json& row, const DataSource& source,
                                      const ReadingSettings& data, const RowUse& use) {
  if (auto schema = WellKnownSchema(row, data)) return schema;
  if (auto schema = TranslationSchema(row, data, use)) return schema;
  if (row.size() == (Has(row, "Unnamed: 0") ? 3U : 2U) && Has(row, "1") && Has(row, "2"))
    return TemplateSchema("two columns", "{1}", "{2}", data);
  if (use.needs_targets && use.documents != RowUse::Documents::kNever) {
    if (auto schema = DocumentSchema(row, "{text}")) return schema;
  }
  if (!use.needs_targets && (data.FirstRules() || !PredictionsSchema(row))) {
    if (auto schema = InputsAloneSchema(row, data))
      return schema->name == "text" ? AsTextToTranslate(*schema, source, use) : schema;
  }
  if (auto schema = PredictionsSchema(row)) return schema;
  if (auto schema = LanguageColumnsSchema(row, data, use)) return schema;
  if (auto schema = LesserKnownSchema(row, data)) return schema;
  return TatoebaSchema(row);
}

[[noreturn]] void FailUnknownSchema(const Json& row) {
  const std::vector<std::string> columns = ColumnNames(row);
  if (Has(row, "text") && columns.size() == (Has(row, "id") ? 2U : 1U)) {
    FailInvalid(
        "plain text has no outputs; pair it with a file of them, as in \"en.txt -> de.txt\", or "
        "use it with kind: generate, or with train.objective: text or spans");
  }
  // Advice that is followed must be right, so it names columns only if no others could be meant.
  std::vector<std::string> texts = columns;
  std::erase_if(texts,
                [&](const std::string& name) { return IsBookkeeping(name) && name != "source"; });
  const auto is_fit = [&](const std::string& name) {
    return FindColumn(row, name) != nullptr && FindColumn(row, name)->is_string() &&
           Lower(name).find("reject") == std::string::npos;
  };
  if (texts.size() != 2 || !std::ranges::all_of(texts, is_fit)) texts = {"COLUMN", "COLUMN"};
  std::string shown = row.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (shown.size() > 300) shown.replace(300, shown.npos, "…");
  FailInvalid(
      "can't tell the input and the output from the columns {}; name them, as in data: {{source: "
      "\"{}\", target: \"{}\"}}{}. The row is {}",
      Join(columns), Braced(texts[0]), Braced(texts[1]),
      texts[0] == texts[1] ? "" : ", or the other way round", Printable(shown));
}

}  // namespace

Schema ChooseSchema(const Json& row, const DataSource& source, const ReadingSettings& data,
                    const RowUse& use) {
  std::optional<Schema> schema = DocumentsOrChoices(row, data, use);
  if (schema) return *schema;
  const bool named = !data.source.empty() || !data.target.empty();
  if (named) {
    schema = NamedSchema(row, data, use.needs_targets);
    if (schema && !source.targets.empty())
      schema = WithDirectionOf(AlignedSchema(source, data, use), *schema);
  } else {
    schema = source.targets.empty() ? SchemaByColumns(row, source, data, use)
                                    : AlignedSchema(source, data, use);
  }
  if (!schema && !data.text.empty()) Render(TextTemplate(data.text), row);  // For its error.
  if (!schema) FailUnknownSchema(row);
  return *schema;
}

bool NamesASchema(const Header& cells, const ReadingSettings& data, const RowUse& use) {
  Json row = Json::object();
  for (const std::string& cell : cells) {
    if (!cell.empty()) row[Printable(cell)] = "";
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
  if (WellKnownSchema(row, data) ||
      (row.size() == (Has(row, "id") ? 2U : 1U) && Has(row, "translation")))
    return true;
  if (!data.FirstRules() &&
      (NamesLanguages(cells, data) || LesserKnownSchema(row, data) || PredictionsSchema(row)))
    return true;
  return !use.needs_targets && (row.size() != 2 || Has(row, "id") || Has(row, "language")) &&
         !Has(row, "1") && InputsAloneSchema(row, data);
}

}  // namespace muster
