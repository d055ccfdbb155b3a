#include "worker/trainer/data/readers/table_reader.h"

#include <algorithm>

#include "common/base/text.h"

namespace muster {
namespace {

void SkipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
}

}  // namespace

bool TableReader::NextLine(std::string& line) {
  if (given_back_.empty()) return reader_.ReadLine(line);
  line = std::move(given_back_.front());
  given_back_.pop_front();
  return true;
}

bool TableReader::ReadQuoted(std::string_view& rest, std::string& cell) {
  while (cell.size() <= kMaxRowBytes) {
    const size_t quote = rest.find('"');
    cell += rest.substr(0, quote);
    if (quote == rest.npos) {
      std::string line;
      if (!NextLine(line)) return false;
      cell += '\n';
      rest = lines_.emplace_back(std::move(line));
      continue;
    }
    rest.remove_prefix(quote + 1);
    if (!rest.starts_with('"')) return true;
    cell += '"';
    rest.remove_prefix(1);
  }
  return false;
}

void TableReader::Parse(TableRecord& record) {
  size_t bytes = 0;
  for (std::string_view rest = lines_.front();; rest.remove_prefix(1)) {
    std::string& cell = record.cells.emplace_back();
    SkipSpaces(rest);
    if (dialect_.quoting && rest.starts_with('"')) {
      rest.remove_prefix(1);
      const size_t lines_before = lines_.size();
      const bool closed = ReadQuoted(rest, cell);
      SkipSpaces(rest);
      if (!closed || (!rest.empty() && rest[0] != dialect_.delimiter)) {
        record.problem = closed
                             ? "text follows a closing quote; write a quote inside quotes as \"\""
                             : "a quote isn't closed within 16 MiB; close it, or remove it";
        record.stray_quote = true;
        return;
      }
      // Two quotes that are only text would seem to enclose the rows between them.
      record.stray_quote |=
          lines_.size() > lines_before && cell.find('\t') != cell.npos &&
          cell.find('"') == cell.npos &&
          std::ranges::count(lines_.front(), '\t') == std::ranges::count(lines_.back(), '\t');
    } else {
      const size_t end = std::min(rest.find(dialect_.delimiter), rest.size());
      cell = Trim(rest.substr(0, end));
      record.stray_quote |= cell.find('"') != cell.npos;
      rest.remove_prefix(end);
    }
    bytes += cell.size() + sizeof(std::string);
    if (bytes > kMaxRowBytes) reader_.FailTooLong(record.line);
    if (rest.empty()) return;
  }
}

bool TableReader::Next(TableRecord& record) {
  do {
    record = {.line = reader_.line_number() - std::ssize(given_back_)};
    lines_.resize(1);
    if (!NextLine(lines_.front())) return false;
    Parse(record);
  } while (record.problem.empty() && std::ranges::all_of(record.cells, &std::string::empty));
  // A quote that ran away must not take the next rows with it.
  for (; !record.problem.empty() && lines_.size() > 1; lines_.pop_back())
    given_back_.push_front(std::move(lines_.back()));
  return true;
}

}  // namespace muster
