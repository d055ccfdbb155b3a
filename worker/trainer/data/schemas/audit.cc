#include "worker/trainer/data/schemas/audit.h"

#include <algorithm>

#include "common/base/text.h"
#include "worker/trainer/data/schemas/columns.h"
#include "worker/trainer/data/schemas/marks.h"

namespace muster {
namespace {

bool IsEmpty(const Json& value) {
  if (value.is_string()) return Trim(value.get_ref<const std::string&>()).empty();
  return value.is_null() || (value.is_structured() && std::ranges::all_of(value, IsEmpty));
}

}  // namespace

RowAudit::RowAudit(std::vector<std::string> used, const ReadingSettings& data, const RowUse& use)
    : used_(std::move(used)), data_(data), heeds_marks_(use.needs_targets && !data.FirstRules()) {}

bool RowAudit::Uses(const std::string& column) const {
  return std::ranges::any_of(used_, [&](std::string_view name) {
    return IsSameName(column, name) || IsSameName(column, name.substr(0, name.find('.')));
  });
}

void RowAudit::Report(const std::string& name, std::set<std::string>& names) const {
  if (names.size() < 40 && !names.contains(name) && !IsIgnored(name, data_) && !IsBookkeeping(name))
    names.insert(Printable(name.substr(0, 60)));
}

void RowAudit::Check(const Json& row, std::vector<Dialogue>& dialogues, ReadReport& report) {
  const bool has_replies = !dialogues.empty() && !dialogues[0].is_document;
  std::optional<bool> judged;  // Whether the row has the columns of KTO's data.
  bool bad = false;
  for (const auto& [key, value] : row.get_ref<const Json::object_t&>()) {
    auto entry = settled_.find(key);
    if (entry == settled_.end()) {
      if (settled_.size() >= 5000) break;  // Far more than a warning could name.
      entry = settled_.emplace(key, Uses(key) || IsIgnored(key, data_) || IsBookkeeping(key)).first;
    }
    if (entry->second || IsEmpty(value)) continue;
    if (!judged)
      judged = !FirstColumn(row, {"completion", "response", "messages", "conversations"}).empty();
    const std::optional<bool> allows = MarkAllows(key, value, *judged);
    if (allows && has_replies) {
      bad |= !*allows && heeds_marks_;
    } else {
      Report(key, report.unused);
    }
  }
  for (Dialogue& dialogue : dialogues) {
    if (bad) dialogue.left_out = kMarkedAsBad;
    for (const std::string& name : dialogue.unused) Report(name, report.unused);
    for (const Utterance& turn : dialogue.turns) {
      for (const auto& [key, value] : turn.fields.items()) {
        if (key != "content" && key != "tool_calls" && key != "name" && !IsEmpty(value) &&
            !MarkAllows(key, value, /*numbers_judge=*/true).has_value())
          Report(key, report.turn_fields);
      }
    }
  }
}

}  // namespace muster
