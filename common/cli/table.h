#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster {

using Table = std::vector<std::vector<std::string>>;

// With aligned columns. A cell's line breaks become spaces.
std::string FormatTable(const Table& rows);

// The same table for other programs, in each of which a cell's text stays text. The first row is
// the header.
std::string MarkdownTable(const Table& rows);
std::string CsvTable(const Table& rows);
// A tabular with the rules of booktabs. "±" and "->" become their symbols.
std::string LatexTable(const Table& rows);

std::string MarkdownLiteral(std::string_view text);

}  // namespace muster
