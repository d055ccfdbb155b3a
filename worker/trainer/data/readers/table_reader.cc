#include "worker/trainer/data/readers/table_reader.h"

#include <algorithm>

#include "common/base/text.h"

namespace muster {
namespace {

// Arrow would end a record at a stray CR, which TextReader has found to be text. No UTF-8 has this.
constexpr char kHiddenCr = '\xff';

// Where a cell that starts at `start` has spaces outside its quotes, and how many.
std::pair<size_t, size_t> SpacesOutsideQuotes(std::string_view text, size_t start,
                                              const CsvCell& cell) {
  const auto spaces_at = [&](size_t at) { return text.find_first_not_of(' ', at) - at; };
  if (!cell.quoted) return {start, text[start + spaces_at(start)] == '"' ? spaces_at(start) : 0};
  size_t end = text.find('"', start + 1);
  while (text[end + 1] == '"') end = text.find('"', end + 2);
  return {end + 1, spaces_at(end + 1)};
}

// Two quotes that are only text would seem to enclose the rows between them.
bool SwallowsRows(std::string_view record, const std::string& cell) {
  record.remove_suffix(1);
  return cell.find('\n') != cell.npos && cell.find('\t') != cell.npos &&
         cell.find('"') == cell.npos &&
         std::ranges::count(record.substr(0, record.find('\n')), '\t') ==
             std::ranges::count(record.substr(record.rfind('\n')), '\t');
}

}  // namespace

bool TableRecord::IsBlank() const {
  return problem.empty() && std::ranges::all_of(cells, &std::string::empty);
}

size_t TableReader::Parse(std::string text, TableRecord& record) {
  const bool hides = text.find('\r') != text.npos;
  std::ranges::replace(text, '\r', kHiddenCr);
  for (size_t removed = 0;;) {
    bytes_parsed_ += text.size();
    if (bytes_parsed_ > 32 * kMaxRowBytes) reader_.FailTooLong(record.line);
    const size_t size = Arrow().split_record(text, dialect_.delimiter, dialect_.quoting, cells_);
    if (size == 0) return 0;
    record = {.line = record.line};
    size_t start = 0;
    for (CsvCell& cell : cells_) {
      if (dialect_.quoting) {
        const auto [at, spaces] = SpacesOutsideQuotes(text, start, cell);
        text.erase(at, spaces);
        removed += spaces;
        if (spaces > 0) break;
        if (cell.quoted && text[at] != dialect_.delimiter && text[at] != '\n') {
          record.problem = "text follows a closing quote; write a quote inside quotes as \"\"";
          return size;
        }
        start = (cell.quoted ? at : start + cell.text.size()) + 1;
      }
      if (hides) std::ranges::replace(cell.text, kHiddenCr, '\r');
      record.stray_quote |= cell.quoted ? SwallowsRows({text.data(), size}, cell.text)
                                        : cell.text.find('"') != cell.text.npos;
      record.cells.push_back(cell.quoted ? std::move(cell.text) : std::string(Trim(cell.text)));
      record.quoted.push_back(cell.quoted);
    }
    if (record.cells.size() == cells_.size()) return size + removed;
  }
}

bool TableReader::Next(TableRecord& record) {
  do {
    if (reader_.Peek(3).starts_with("\uFEFF")) reader_.Skip(3);  // Left by files that were joined.
    if (reader_.Peek().empty()) return false;
    record = {.line = reader_.line_number()};
    const size_t parsed_before = bytes_parsed_;
    size_t size = 0;
    // A line at first, and twice as much each time that a quote is still open.
    for (size_t least = 0; size == 0 && record.problem.empty();) {
      std::string_view ahead = reader_.Peek(least + 1);
      bool ended = false;
      while (ahead.find('\n', least) == ahead.npos && !ended && ahead.size() <= 2 * kMaxRowBytes) {
        const size_t had = ahead.size();
        ahead = reader_.Peek(2 * had);
        ended = ahead.size() == had;
      }
      if (std::min(ahead.find('\n'), ahead.size()) > kMaxRowBytes) reader_.FailTooLong(record.line);
      const std::string_view text = ahead.substr(0, ahead.find('\n', least));
      size = std::min(Parse(std::string(text) + '\n', record), ahead.size());
      if (size == 0 && (ended || text.size() > kMaxRowBytes))
        record.problem = "a quote isn't closed within 16 MiB; close it, or remove it";
      least = 2 * text.size() + 1;
    }
    if (record.problem.empty()) {
      if (size + record.cells.size() * sizeof(std::string) > kMaxRowBytes)
        reader_.FailTooLong(record.line);
      reader_.Skip(size);
      bytes_parsed_ = parsed_before;
    } else {
      // A quote that ran away must not take the next rows with it.
      std::string line;
      reader_.ReadLine(line);
      record.stray_quote = true;
    }
  } while (record.IsBlank());
  return true;
}

}  // namespace muster
