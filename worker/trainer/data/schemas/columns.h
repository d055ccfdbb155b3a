// Reading a row's columns. Errors are kInvalid, with no location.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/job/text_template.h"

namespace muster {

// Letter case, and spaces for underscores, count only if that tells two columns apart. "a.b" and
// "a.0" reach into objects and lists. Null if there is none.
const Json* FindColumn(const Json& row, std::string_view name);
inline bool Has(const Json& row, std::string_view name) { return FindColumn(row, name) != nullptr; }
bool HasColumnsOf(const Json& row, const TextTemplate& text);
// The name of the first that the row has, or empty.
std::string FirstColumn(const Json& row, std::initializer_list<const char*> names);

// The column must be there, and hold text, a number or a list of messages.
std::string ColumnText(const Json& row, const std::string& name);
// Empty unless the column holds text or a number.
std::string OptionalText(const Json& row, std::string_view name);
// Also reads a list or object that is stored as a string of JSON. Null if absent or empty.
Json StructuredColumn(const Json& row, const std::string& name);
// The template of one column. Empty for an empty name.
std::string Braced(const std::string& column);
std::string Render(const TextTemplate& text, const Json& row);

// For error messages; an object's members are listed as "a.b".
std::vector<std::string> ColumnNames(const Json& row);

}  // namespace muster
