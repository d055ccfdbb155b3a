// What the language does to values. Anything that Muster lacks is refused by its name.
#pragma once

#include <optional>

#include "worker/trainer/text/jinja/value.h"

namespace muster::jinja {

// Python's str and json.dumps.
std::string ToText(const Value& value);
std::string ToJson(const Value& value, const Arguments& options);

// Arithmetic, comparisons, `in` and `~`, by how they are written.
Value Operate(std::string_view sign, const Value& a, const Value& b);
bool IsLess(const Value& a, const Value& b);
// x[key], and x[start:stop:step], where none stands for a bound that is left out.
Value ItemOf(const Value& x, const Value& key);
Value SliceOf(const Value& x, const Value& start, const Value& stop, const Value& step);

// Nothing if x has no method of that name.
std::optional<Value> CallMethod(const Value& x, const std::string& name,
                                const Arguments& arguments);
Value ApplyFilter(const std::string& name, const Value& x, const Arguments& arguments);
bool PassesTest(const std::string& name, const Value& x, const Arguments& arguments);

// Of text, as Python's rstrip.
std::string_view WithoutTrailingSpace(std::string_view text);
std::string_view WithoutLeadingSpace(std::string_view text);

}  // namespace muster::jinja
