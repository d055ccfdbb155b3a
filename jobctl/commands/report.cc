#include <iostream>
#include <set>

#include "common/base/unicode.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/output.h"
#include "jobctl/report/page.h"

namespace muster {
namespace {

struct ReportOptions {
  std::vector<std::string> ids;
  ComparisonOptions comparison;
  std::optional<std::string> baseline;
  std::optional<std::string> page;
};

void PrintReport(const std::string& format, const Comparison& comparison, const RunTable& runs) {
  if (format == "csv" || format == "markdown" || format == "latex") {
    // Jobs with no test scores have only their ranking to show.
    const Table table = runs.empty()      ? comparison.ToTable()
                        : format == "csv" ? runs.ToNumbers()
                                          : runs.ToTable();
    std::cout << (format == "csv"     ? CsvTable(table)
                  : format == "latex" ? LatexTable(table)
                                      : MarkdownTable(table));
    if (runs.empty()) return;
    if (format == "latex") std::cout << "% " << OneLine(runs.Legend()) << '\n';
    std::cerr << runs.Legend() << '\n';
    return;
  }
  Json json = comparison.ToJson();
  for (Json& row : json) row["run"] = runs.ToJson(row["id"]);
  Print(format, json, comparison.ToTable());
  if (format != "table") return;
  if (runs.IsTelling()) std::cout << '\n' << FormatTable(runs.ToTable()) << std::flush;
  if (runs.IsTelling()) std::cerr << OneLine(runs.Legend()) << '\n';
  if (!comparison.ranked_by.empty() && comparison.entrants.size() > 1)
    std::cerr << "ranked by " << comparison.Basis() << '\n';
}

void Report(const ReportOptions& options, const Arguments& given) {
  std::set<int64_t> ids;
  for (const std::string& text : options.ids) ids.insert(ParseJobId(text));
  if (options.baseline) ids.insert(ParseJobId(*options.baseline));
  const Client client = given.Connect();
  std::vector<Entrant> entrants;
  for (const int64_t id : ids) {
    Entrant& entrant = entrants.emplace_back(client.Job(id));
    if (const std::string text = client.ReadOutput(entrant.job, kScoresFile); !text.empty())
      entrant.scores = ParseJson(text, kScoresFile);
  }
  Comparison comparison = Compare(std::move(entrants), options.comparison);
  RunTable runs(comparison);
  if (options.baseline) {
    runs.TestAgainst(
        ParseJobId(*options.baseline), [&](const v1::Job& job) { return Rescore(client, job); },
        comparison);
  }
  PrintReport(given.format, comparison, runs);
  for (const std::string& note : comparison.notes) std::cerr << "note: " << note << '\n';
  if (!options.page) return;
  std::map<int64_t, JobHistory> histories;
  for (const int64_t id : ids) histories[id] = {client.Metrics(id), client.Events(id)};
  const fs::path path = fs::absolute(options.page->empty() ? "report.html" : *options.page);
  MakeFolder(path.parent_path());
  WriteFileAtomically(path, ReportPage(comparison, runs, histories));
  std::cerr << std::format("wrote {}\n", path.string());
}

}  // namespace

void AddReport(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<ReportOptions>();
  Command command(app, arguments, "report", "Rank jobs, and compare their scores, times and costs");
  command->add_option("ids", options->ids, "The jobs' ids")->required()->type_name("ID");
  command
      ->add_option("--by", options->comparison.by,
                   "What to rank by: a test score such as chrf, validation_chrf, validation_loss, "
                   "test_loss or bits_per_byte. Default: what the jobs validated by")
      ->type_name("METRIC");
  command
      ->add_option(
          "--metric", options->comparison.metric,
          "The test score to show. Default: the jobs' validation.metric, or chrf, or accuracy")
      ->type_name("METRIC");
  command
      ->add_option("--baseline", options->baseline,
                   "Test the others against this job, by the paired bootstrap")
      ->type_name("ID");
  command
      ->add_option("--price", options->comparison.price,
                   "Of one slot for an hour, in place of the nodes' own")
      ->check(CLI::Range(0.0, 1e6));
  command
      ->add_option_function<std::string>(
          "--html", [options](const std::string& path) { options->page = path; },
          "Also write a page with charts. Default: report.html")
      ->expected(0, 1)
      ->type_name("FILE");
  command.TakesFormat({"csv", "markdown", "latex"}).Runs([options](const Arguments& given) {
    Report(*options, given);
  });
}

}  // namespace muster
