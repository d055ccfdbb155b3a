#include "worker/trainer/data/schemas/columns.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/messages.h"

namespace muster {
namespace {

bool SameName(std::string_view a, std::string_view b) {
  const auto fold = [](char letter) {
    if (letter == ' ' || letter == '-') return '_';
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  };
  return std::ranges::equal(Trim(a), b, {}, fold, fold);
}

const Json* FindMember(const Json& value, std::string_view name) {
  if (value.is_array()) {
    const bool from_end = name.starts_with('-');
    const int64_t count = ParseCount(name.substr(from_end ? 1 : 0)).value_or(INT32_MAX);
    const int64_t index = from_end ? std::ssize(value) - count : count;
    return index >= 0 && index < std::ssize(value) ? &value[index] : nullptr;
  }
  if (!value.is_object()) return nullptr;
  const Json* alike = nullptr;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (key == name) return &member;
    if (alike == nullptr && SameName(key, name)) alike = &member;
  }
  return alike;
}

}  // namespace

const Json* FindColumn(const Json& row, std::string_view name) {
  if (const Json* whole = FindMember(row, name)) return whole;
  const size_t dot = name.find('.');
  const Json* outer = dot == name.npos ? nullptr : FindMember(row, name.substr(0, dot));
  return outer == nullptr ? nullptr : FindColumn(*outer, name.substr(dot + 1));
}

bool HasColumnsOf(const Json& row, const TextTemplate& text) {
  return std::ranges::all_of(text.Columns(),
                             [&](const std::string& name) { return Has(row, name); });
}

std::string FirstColumn(const Json& row, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (FindColumn(row, name) != nullptr) return name;
  }
  return "";
}

std::string ColumnText(const Json& row, const std::string& name) {
  const Json* value = FindColumn(row, name);
  if (value == nullptr)
    FailInvalid("the row has no column {}; it has {}", Quoted(name),
                row.empty() ? "none" : Join(ColumnNames(row)));
  if (value->is_null()) FailInvalid("column {} is null; fill it in", Quoted(name));
  if (IsMessageList(*value)) return Transcript(ParseMessages(*value));
  if (value->is_structured()) {
    FailInvalid("column {} holds an {}, not text; name a part of it in a template, as in {{{}.{}}}",
                Quoted(name), value->type_name(), name,
                value->is_object() && !value->empty()
                    ? Printable(value->begin().key().substr(0, 60))
                    : "0");
  }
  return value->is_string() ? value->get<std::string>() : value->dump();
}

std::string OptionalText(const Json& row, std::string_view name) {
  const Json* value = FindColumn(row, name);
  if (value == nullptr || value->is_null() || value->is_structured()) return "";
  return value->is_string() ? value->get<std::string>() : value->dump();
}

Json StructuredColumn(const Json& row, const std::string& name) {
  const Json* value = FindColumn(row, name);
  if (value == nullptr ||
      (value->is_string() && Trim(value->get_ref<const std::string&>()).empty()))
    return nullptr;
  Json parsed = value->is_string()
                    ? ParseJson(value->get_ref<const std::string&>(), "column " + Quoted(name))
                    : *value;
  if (parsed.empty()) return nullptr;
  if (!parsed.is_structured())
    FailInvalid("column {} holds a {}, not a list or an object", Quoted(name), parsed.type_name());
  return parsed;
}

std::string Braced(const std::string& column) { return column.empty() ? "" : "{" + column + "}"; }

std::string Render(const TextTemplate& text, const Json& row) {
  return text.Render([&](const std::string& name) { return ColumnText(row, name); });
}

std::vector<std::string> ColumnNames(const Json& row) {
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (names.size() < 40) names.push_back(Printable(name.substr(0, 60)));
  };
  for (const auto& [key, value] : row.items()) {
    if (!value.is_object() || value.empty()) {
      add(key);
      continue;
    }
    for (const auto& member : value.items()) add(key + "." + member.key());
  }
  return names;
}

}  // namespace muster
