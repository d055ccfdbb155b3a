#include "worker/trainer/data/schemas/dialogue.h"

#include <algorithm>
#include <memory>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/text.h"
#include "worker/trainer/data/readers/text_reader.h"
#include "worker/trainer/data/schemas/audit.h"
#include "worker/trainer/data/schemas/finisher.h"
#include "worker/trainer/data/schemas/schemas.h"

namespace muster {
namespace {

bool AllUtf8(const Json& value) {
  if (value.is_string()) return IsUtf8(value.get_ref<const std::string&>());
  if (!value.is_object()) return !value.is_array() || std::ranges::all_of(value, AllUtf8);
  return std::ranges::all_of(value.get_ref<const Json::object_t&>(), [](const auto& member) {
    return IsUtf8(member.first) && AllUtf8(member.second);
  });
}

// Makes null of each column that isn't UTF-8, and returns their names.
std::vector<std::string> TakeOutBrokenText(Json& row) {
  std::vector<std::string> names;
  if (AllUtf8(row)) return names;
  JsonMembers members;
  for (const auto& [key, value] : row.items()) {
    const bool sound = IsUtf8(key) && AllUtf8(value);
    members.emplace_back(Printable(key), sound ? std::move(value) : Json());
    if (!sound) names.push_back(Printable(key));
  }
  row = ObjectOf(std::move(members));
  return names;
}

// Turns one file's rows into dialogues, by the schema of the first.
class RowInterpreter {
 public:
  RowInterpreter(const DataSource& source, const ReadingSettings& data, const RowUse& use)
      : source_(source), data_(data), use_(use), finisher_(data, use) {}

  bool has_schema() const { return audit_ != nullptr; }

  std::vector<Dialogue> Read(Json row, ReadReport& report) {
    const std::vector<std::string> broken = TakeOutBrokenText(row);
    const auto refuse = [](const std::string& column) { FailNotUtf8("column " + Quoted(column)); };
    if (broken.empty() && std::ranges::all_of(row, &Json::is_null)) return {};
    try {
      if (!has_schema()) Begin(row);
    } catch (const Error&) {
      std::ranges::for_each(broken, refuse);
      throw;
    }
    for (const std::string& column : broken) {
      if (audit_->Uses(column) || data_.FirstRules()) refuse(column);
    }
    std::vector<Dialogue> dialogues = schema_.read(row);
    audit_->Check(row, dialogues, report);
    finisher_.Finish(row, dialogues);
    report.schema = schema_.name;
    report.meaning = schema_.meaning;
    return dialogues;
  }

 private:
  void Begin(const Json& row) {
    Schema schema = ChooseSchema(row, source_, data_, use_);
    std::vector<std::string> used = finisher_.Columns();
    used.insert(used.end(), schema.columns.begin(), schema.columns.end());
    audit_ = std::make_unique<RowAudit>(std::move(used), data_, use_);
    schema_ = std::move(schema);
  }

  const DataSource& source_;
  const ReadingSettings& data_;
  const RowUse& use_;
  Finisher finisher_;
  Schema schema_;
  std::unique_ptr<RowAudit> audit_;  // Made with the schema.
};

}  // namespace

std::string LanguagePair::Name() const {
  if (from.empty() && to.empty()) return "";
  return std::format("{}->{}", from.empty() ? "?" : from, to.empty() ? "?" : to);
}

LanguagePair LanguagePair::Named(std::string_view name) {
  const size_t arrow = name.find("->");
  if (arrow == name.npos) return {};
  const auto known = [](std::string_view text) { return std::string(text == "?" ? "" : text); };
  return {known(name.substr(0, arrow)), known(name.substr(arrow + 2))};
}

void NoteBadRow(const ReadingSettings& data, const std::string& where, const std::string& cause,
                ReadReport& report) {
  if (!data.skip_bad_rows) FailInvalid("{}: {}", where, cause);
  if (report.skipped_rows++ == 0) report.first_skipped = where + ": " + cause;
}

void ReadDialogues(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                   ReadReport& report, const std::function<void(Dialogue)>& visit) {
  RowInterpreter rows(source, data, use);
  RowSink sink{.form = report.form};
  sink.refuse = [&](const std::string& cause, int64_t line) {
    const bool advises = rows.has_schema() && !data.skip_bad_rows;
    NoteBadRow(data, PlaceIn(source, report.form, line),
               cause + (advises ? " (data.bad_rows: skip passes over such rows)" : ""), report);
    if (!rows.has_schema() && report.skipped_rows >= 1000) FailInvalid("{}", report.first_skipped);
  };
  sink.take = [&](Json row, int64_t line) {
    std::vector<Dialogue> dialogues;
    try {
      dialogues = rows.Read(std::move(row), report);
    } catch (const Error& error) {
      sink.refuse(error.what(), line);
    }
    for (Dialogue& dialogue : dialogues) {
      dialogue.line = line;
      if (dialogue.left_out.empty()) {
        visit(std::move(dialogue));
      } else {
        ++report.left_out[dialogue.left_out];
      }
    }
  };
  const auto knows = [&](const Header& names) {
    return use.reading.headers.contains(names) || NamesASchema(names, data, use);
  };
  ReadRows(source,
           {.data = data,
            .knows_columns = knows,
            .wants_documents = use.documents == RowUse::Documents::kFirst,
            .keeps_blank_lines = !use.needs_targets && !data.FirstRules(),
            .expects_no_header = use.reading.expects_no_header},
           sink);
}

}  // namespace muster
