#include "worker/trainer/data/schemas/columns.h"

#include <algorithm>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/trainer/data/schemas/messages.h"
#include "worker/trainer/data/schemas/python_literal.h"

namespace muster {
namespace {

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
    if (alike == nullptr && IsSameName(key, name)) alike = &member;
  }
  return alike;
}

}  // namespace

bool IsSameName(std::string_view key, std::string_view name) {
  const auto fold = [](char letter) {
    if (letter == ' ' || letter == '-') return '_';
    return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  };
  return std::ranges::equal(Trim(key), Trim(name), {}, fold, fold);
}

bool IsBookkeeping(std::string_view column) {
  static const std::set<std::string> kLastWords = {
      "id",       "ids",       "idx",     "index",   "uid",      "uuid",   "guid",
      "url",      "link",      "hash",    "sha",     "sha1",     "sha256", "md5",
      "checksum", "timestamp", "license", "licence", "split",    "subset", "attribution",
      "metadata", "meta",      "dataset", "origin",  "filename", "domain", "category",
      "version",  "lineno",    "row"};
  static const std::set<std::string> kNames = {
      "line",       "file",       "path", "key", "source", "data source", "date",
      "created at", "updated at", "no",   "#",   "model",  "num",         "no of turns"};
  std::string name = Lower(column.substr(0, 200));
  std::ranges::replace_if(name, [](char letter) { return letter == '_' || letter == '-'; }, ' ');
  const std::vector<std::string> words = Split(name, " ");
  // The address of a picture that a prompt speaks of is part of that prompt.
  if (words.size() > 1 &&
      std::ranges::count(std::array{"image", "img", "audio", "video"}, words[0]) > 0)
    return false;
  // The last two are what pandas calls its index.
  return words.empty() || kLastWords.contains(words.back()) || kNames.contains(Join(words, " ")) ||
         name.starts_with("unnamed:") || column.starts_with("__index_level_");
}

bool IsIgnored(std::string_view name, const ReadingSettings& data) {
  return std::ranges::any_of(data.ignore, [&](const auto& each) { return IsSameName(name, each); });
}

const Json* FindColumn(const Json& row, std::string_view name) {
  if (name.empty()) return nullptr;
  if (const Json* whole = FindMember(row, name)) return whole;
  const size_t dot = name.find('.');
  const Json* outer = dot == name.npos ? nullptr : FindMember(row, name.substr(0, dot));
  return outer == nullptr ? nullptr : FindColumn(*outer, name.substr(dot + 1));
}

bool HasColumnsOf(const Json& row, const TextTemplate& text) {
  return std::ranges::all_of(text.Columns(),
                             [&](const std::string& name) { return Has(row, name); });
}

std::string FirstColumn(const Json& row, std::span<const char* const> names) {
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
  if (IsMessageList(*value)) return Transcript(ParseMessages(*value, kNewestRules).turns);
  if (value->is_structured()) {
    FailInvalid(
        "column {} holds an {}, not text; a template can name a part of it after a dot. It is {}",
        Quoted(name), value->type_name(), Quoted(value->dump()));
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
  Json parsed = *value;
  if (value->is_string()) {
    const auto& text = value->get_ref<const std::string&>();
    parsed = ParseJson(Json::accept(text) ? text : PythonLiteralAsJson(text).value_or(text),
                       "column " + Quoted(name));
  }
  if (parsed.empty()) return nullptr;
  if (!parsed.is_structured())
    FailInvalid("column {} holds a {}, not a list or an object", Quoted(name), parsed.type_name());
  return parsed;
}

bool HoldsStructure(const Json& row, const std::string& name) {
  const Json* value = FindColumn(row, name);
  if (value == nullptr || !value->is_string()) return value != nullptr && value->is_structured();
  const std::string_view text = Trim(value->get_ref<const std::string&>());
  return text.starts_with('[') || text.starts_with('{');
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
