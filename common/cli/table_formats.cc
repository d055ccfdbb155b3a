#include <absl/strings/str_replace.h>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/base/units.h"
#include "common/cli/table.h"

namespace muster {
namespace {

std::string CsvCell(const std::string& given) {
  std::string text = WithControlsEscaped(Printable(given));
  // A spreadsheet would run such a cell as a formula.
  const std::string_view start = Trim(text);
  if (!start.empty() && std::string_view("=+-@").find(start[0]) != start.npos && !ParseNumber(text))
    text.insert(0, "'");
  if (text.find_first_of(",;\"\n\t") == text.npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

std::string LatexCell(const std::string& text) {
  return absl::StrReplaceAll(OneLine(text), {{"\\", "\\textbackslash{}"},
                                             {"&", "\\&"},
                                             {"%", "\\%"},
                                             {"$", "\\$"},
                                             {"#", "\\#"},
                                             {"_", "\\_"},
                                             {"{", "\\{"},
                                             {"}", "\\}"},
                                             {"[", "{[}"},
                                             {"*", "{*}"},
                                             {"~", "\\textasciitilde{}"},
                                             {"^", "\\textasciicircum{}"},
                                             {"<", "\\textless{}"},
                                             {">", "\\textgreater{}"},
                                             {"|", "\\textbar{}"},
                                             {"--", "-{}-"},
                                             {"->", "$\\rightarrow$"},
                                             {"±", "$\\pm$"}});
}

std::string JoinCells(std::vector<std::string> row, std::string (*escape)(const std::string&),
                      std::string_view separator) {
  for (std::string& cell : row) cell = escape(cell);
  return Join(row, separator);
}

}  // namespace

std::string MarkdownLiteral(std::string_view text) {
  std::string escaped;
  for (const char letter : Printable(text)) {
    if (std::string_view("\\`*_[]<>|#&!~$@:").find(letter) != std::string_view::npos)
      escaped += '\\';
    escaped += letter == '\n' ? ' ' : letter;
  }
  return escaped;
}

std::string MarkdownTable(const Table& rows) {
  std::string table;
  for (const auto& row : rows) {
    for (const std::string& cell : row) table += "| " + MarkdownLiteral(cell) + " ";
    table += "|\n";
    if (&row == rows.data())
      table += "|" + Join(std::vector<std::string>(row.size(), "---"), "|") + "|\n";
  }
  return table;
}

std::string CsvTable(const Table& rows) {
  std::string table;
  for (const auto& row : rows) table += JoinCells(row, CsvCell, ",") + "\n";
  return table;
}

std::string LatexTable(const Table& rows) {
  std::string table =
      "\\begin{tabular}{l" + std::string(rows.at(0).size() - 1, 'r') + "}\n\\toprule\n";
  for (const auto& row : rows) {
    table += JoinCells(row, LatexCell, " & ") + " \\\\\n";
    if (&row == rows.data()) table += "\\midrule\n";
  }
  return table + "\\bottomrule\n\\end{tabular}\n";
}

}  // namespace muster
