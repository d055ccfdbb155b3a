#include <iostream>
#include <set>

#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/output.h"
#include "jobctl/report/page.h"

namespace muster {
namespace {

struct ReportOptions {
  std::vector<std::string> ids;
  std::string metric;
  std::optional<double> price;
  std::optional<std::string> page;
};

void Report(const ReportOptions& options, const Arguments& given) {
  std::set<int64_t> ids;
  for (const std::string& text : options.ids) ids.insert(ParseJobId(text));
  const Client client = given.Connect();
  std::vector<Entrant> entrants;
  for (const int64_t id : ids) {
    Entrant& entrant = entrants.emplace_back(client.Job(id));
    if (const std::string text = client.ReadOutput(entrant.job, kScoresFile); !text.empty())
      entrant.scores = ParseJson(text, kScoresFile);
  }
  const Comparison comparison = Compare(std::move(entrants), options.metric, options.price);
  Print(given.format, comparison.ToJson(), comparison.ToTable());
  for (const std::string& note : comparison.notes) std::cerr << "note: " << note << '\n';
  if (!options.page) return;
  std::map<int64_t, JobHistory> histories;
  for (const int64_t id : ids) histories[id] = {client.Metrics(id), client.Events(id)};
  const fs::path path = fs::absolute(options.page->empty() ? "report.html" : *options.page);
  MakeFolder(path.parent_path());
  WriteFileAtomically(path, ReportPage(comparison, histories));
  std::cerr << std::format("wrote {}\n", path.string());
}

}  // namespace

void AddReport(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<ReportOptions>();
  Command command(app, arguments, "report", "Rank jobs, and compare their scores, times and costs");
  command->add_option("ids", options->ids, "The jobs' ids")->required()->type_name("ID");
  command
      ->add_option("--by", options->metric,
                   "A score, validation_loss or bits_per_byte. Default: chrf or accuracy")
      ->type_name("METRIC");
  command
      ->add_option("--price", options->price, "Of one slot for an hour, in place of the nodes' own")
      ->check(CLI::Range(0.0, 1e6));
  command
      ->add_option_function<std::string>(
          "--html", [options](const std::string& path) { options->page = path; },
          "Also write a page with charts. Default: report.html")
      ->expected(0, 1)
      ->type_name("FILE");
  command.TakesFormat().Runs([options](const Arguments& given) { Report(*options, given); });
}

}  // namespace muster
