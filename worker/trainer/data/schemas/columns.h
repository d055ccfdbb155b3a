// Reading a row's columns. Errors are kInvalid, with no location.
#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/job/settings.h"
#include "common/job/text_template.h"

namespace muster {

// Whatever the letter case, and with spaces or hyphens for underscores.
bool IsSameName(std::string_view key, std::string_view name);
// Whether the name is of something about a row, such as its id or where it came from.
bool IsBookkeeping(std::string_view column);
// Whether data.ignore lists it.
bool IsIgnored(std::string_view name, const ReadingSettings& data);

// Letter case, and spaces for underscores, count only if that tells two columns apart. "a.b" and
// "a.0" reach into objects and lists. Null if there is none.
const Json* FindColumn(const Json& row, std::string_view name);
inline bool Has(const Json& row, std::string_view name) { return FindColumn(row, name) != nullptr; }
bool HasColumnsOf(const Json& row, const TextTemplate& text);
// The name of the first that the row has, or empty.
std::string FirstColumn(const Json& row, std::span<const char* const> names);
inline std::string FirstColumn(const Json& row, std::initializer_list<const char*> names) {
  return FirstColumn(row, std::span(names.begin(), names.size()));
}

// The column must be there, and hold text, a number or a list of messages.
std::string ColumnText(const Json& row, const std::string& name);
// Empty unless the column holds text or a number.
std::string OptionalText(const Json& row, std::string_view name);
// Also reads a list or object that is stored as text, in JSON or as Python prints it. Null if
// absent or empty.
Json StructuredColumn(const Json& row, const std::string& name);
// Whether it has a list or an object, or text that starts like one.
bool HoldsStructure(const Json& row, const std::string& name);
// The template of one column. Empty for an empty name.
std::string Braced(const std::string& column);
std::string Render(const TextTemplate& text, const Json& row);

// For error messages; an object's members are listed as "a.b".
std::vector<std::string> ColumnNames(const Json& row);

}  // namespace muster
