#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

// A row's name, and a cell of HTML for each job.
class SideBySide {
 public:
  explicit SideBySide(std::span<const v1::Job> jobs) : jobs_(jobs) {}

  void Set(const std::string& name, size_t job, const std::string& html) {
    auto row = std::ranges::find(rows_, name, &Row::name);
    if (row == rows_.end())
      row = rows_.insert(row, {name, std::vector<std::string>(jobs_.size(), "–")});
    row->cells[job] = html;
  }

  void DropEqualRows() {
    std::erase_if(rows_, [](const Row& row) {
      return std::ranges::count(row.cells, row.cells[0]) == std::ssize(row.cells);
    });
  }

  std::string Html(const std::string& title, const std::string& if_empty) const {
    if (rows_.empty())
      return std::format(R"(<h2>{}</h2><p class="card quiet">{}</p>)", title, if_empty);
    std::string html = std::format(
        R"(<h2>{}</h2><div class="card wide"><table class="beside"><tr><th></th>)", title);
    for (size_t job = 0; job < jobs_.size(); ++job)
      html += std::format(R"(<th><i class="swatch" data-colour="{}"></i>{}</th>)", job,
                          JobLink(jobs_[job]));
    for (const Row& row : rows_) {
      html += std::format("</tr><tr><td>{}</td>", EscapeHtml(row.name));
      for (const std::string& cell : row.cells)
        html += std::format(R"(<td class="text">{}</td>)", cell);
    }
    return html + "</tr></table></div>";
  }

 private:
  struct Row {
    std::string name;
    std::vector<std::string> cells;
  };

  std::span<const v1::Job> jobs_;
  std::vector<Row> rows_;
};

std::string ComparedSettings(std::span<const v1::Job> jobs) {
  SideBySide table(jobs);
  for (size_t job = 0; job < jobs.size(); ++job) {
    for (const auto& [key, value] : SettingsAsText(jobs[job].spec())) {
      if (key != "name") table.Set(key, job, std::format("<bdi>{}</bdi>", EscapeHtml(value)));
    }
    // Equal paths may have held other files.
    Sha256 hash;
    for (const v1::File& file : FilesOf(jobs[job].inputs())) hash.Update(file.blob().sha256());
    table.Set("the input files' hash", job, std::format("<code>{:.12}</code>", hash.Finish()));
  }
  table.DropEqualRows();
  return table.Html("Settings that differ", "None do.");
}

std::string ComparedResults(std::span<const v1::Job> jobs) {
  SideBySide table(jobs);
  std::set<std::string> test_sets;
  for (size_t place = 0; place < jobs.size(); ++place) {
    const v1::Job& job = jobs[place];
    table.Set("state", place, Badge(v1::JobState_Name(job.state())));
    table.Set("steps", place, std::to_string(job.step()));
    table.Set("training time", place, FormatDuration(Seconds(job.latest().train_seconds())));
    if (!LatestLoss(job).empty()) table.Set("last loss", place, LatestLoss(job));
    const v1::Result& result = job.result();
    if (result.has_validation_loss())
      table.Set("validation loss", place, std::format("{:.4f}", result.validation_loss()));
    for (const v1::Score& score : result.validation_scores())
      table.Set("validation " + score.metric(), place, std::format("{:.1f}", score.value()));
    for (const auto& [name, value] : std::map<std::string, double>(job.latest().reported().begin(),
                                                                   job.latest().reported().end())) {
      if (name != "loss") table.Set("last " + name, place, std::format("{:.4g}", value));
    }
    if (result.has_test()) test_sets.insert(result.test().sha256());
    if (result.test().has_bits_per_byte())
      table.Set("test bits per byte", place, std::format("{:.4f}", result.test().bits_per_byte()));
    for (const v1::Score& score : result.test().scores()) {
      if (score.metric().find('_') != std::string::npos) continue;
      table.Set("test " + score.metric(), place,
                std::format(R"({:.1f} <span class="quiet">({:.1f} to {:.1f})</span>)",
                            score.value(), score.low(), score.high()));
    }
  }
  return table.Html("Results", "") +
         (test_sets.size() > 1
              ? R"(<p class="warning">These jobs were tested on different examples, so their test scores can't be compared.</p>)"
          : test_sets.empty()
              ? ""
              : R"(<p class="quiet">Test scores have their 95% intervals. <code>jobctl report</code> tests the differences.</p>)");
}

}  // namespace

std::string ComparePage(Engine& engine, const Query& query) {
  std::vector<v1::Job> jobs;
  std::string version;
  engine.Read([&](const core::Cluster& cluster, Database&) {
    for (const int64_t id : query.Jobs()) {
      const v1::Job& job = jobs.emplace_back(cluster.Job(id));
      version += std::format("{} {} {},", job.step(), job.restarts(), job.end_time());
    }
  });
  if (jobs.empty()) Fail(ErrorKind::kNotFound, "Tick some jobs in the cluster's list first.");
  return std::format("<h1>Comparing {}</h1>", Count(std::ssize(jobs), "job")) +
         ComparedSettings(jobs) + ChartsOfJobs(version) + ComparedResults(jobs);
}

}  // namespace muster
