#include "jobctl/output.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <ctime>
#include <format>
#include <iostream>

#include "common/base/text.h"
#include "common/base/unicode.h"

namespace muster {
namespace {

void Emit(const Json& json, YAML::Emitter& out) {
  if (json.is_structured()) {
    if (json.empty()) out << YAML::Flow;
    out << (json.is_object() ? YAML::BeginMap : YAML::BeginSeq);
    for (const auto& [key, value] : json.items()) {
      // YAML reads escapes only inside double quotes.
      if (key != WithControlsEscaped(key)) out << YAML::DoubleQuoted;
      if (json.is_object()) out << key;
      Emit(value, out);
    }
    out << (json.is_object() ? YAML::EndMap : YAML::EndSeq);
  } else if (json.is_string()) {
    out << YAML::DoubleQuoted << json.get<std::string>();
  } else if (json.dump() == "null") {
    out << YAML::Null;
  } else {
    std::string text = json.dump();
    // YAML 1.1 reads 1e-08 as text, and 1.0e-08 as a number.
    if (json.is_number_float() && text.find('.') == text.npos) text.insert(text.find('e'), ".0");
    out << text;
  }
}

}  // namespace

std::string FormatYaml(const Json& json) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  Emit(json, out);
  return WithControlsEscaped(out.c_str()) + "\n";
}

void Print(const std::string& format, const Json& json, const Table& table) {
  if (format == "table") {
    std::cout << FormatTable(table);
  } else {
    std::cout << (format == "json" ? WithControlsEscaped(PrettyJson(json)) : FormatYaml(json));
  }
}

void Listing::Add(Json item, std::vector<std::string> cells) {
  items_.push_back(std::move(item));
  rows_.push_back(std::move(cells));
}

void Listing::Print(const std::string& format) const {
  muster::Print(format, items_, WithHeadings());
}

void Listing::PrintPart(const std::string& format) {
  if (items_.empty()) return;
  if (format == "json") {
    for (const Json& item : items_) std::cout << WithControlsEscaped(item.dump()) << '\n';
  } else if (format == "yaml") {
    std::cout << FormatYaml(items_);
  } else {
    const std::string text = FormatTable(WithHeadings());
    std::cout << text.substr(headings_printed_ ? text.find('\n') + 1 : 0);
    headings_printed_ = !headings_.empty();
  }
  std::cout.flush();
  items_.clear();
  rows_.clear();
}

Table Listing::WithHeadings() const {
  Table table = rows_;
  if (!headings_.empty()) table.insert(table.begin(), headings_);
  return table;
}

std::string LocalTime(int64_t unix_milliseconds) {
  const std::time_t seconds = unix_milliseconds / 1000;
  std::tm local{};
  std::array<char, 32> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%F %T", localtime_r(&seconds, &local))};
}

Json IsoTime(int64_t unix_milliseconds) {
  if (unix_milliseconds == 0) return nullptr;
  using std::chrono::milliseconds;
  return std::format("{:%FT%TZ}",
                     std::chrono::sys_time<milliseconds>(milliseconds(unix_milliseconds)));
}

}  // namespace muster
