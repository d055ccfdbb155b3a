#pragma once

#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/cli/table.h"

namespace muster {

// Every value keeps its type under YAML 1.1 and 1.2 readers alike.
std::string FormatYaml(const Json& json);
// To stdout, in the format named by -o.
void Print(const std::string& format, const Json& json, const Table& table);

// A list that can be printed in any format.
class Listing {
 public:
  // No headings for none.
  explicit Listing(std::vector<std::string> headings) : headings_(std::move(headings)) {}

  void Add(Json item, std::vector<std::string> cells);
  void Print(const std::string& format) const;
  // Prints and forgets the items so far, of a list that is still growing. JSON is one item a line.
  void PrintPart(const std::string& format);

 private:
  Table WithHeadings() const;

  std::vector<std::string> headings_;
  bool headings_printed_ = false;
  Json items_ = Json::array();
  Table rows_;
};

// For a name that may be empty, in JSON and in a table.
inline Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }
inline std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::string LocalTime(int64_t unix_milliseconds);  // 2026-03-01 14:05:09
Json IsoTime(int64_t unix_milliseconds);           // In UTC; null for 0.

}  // namespace muster
