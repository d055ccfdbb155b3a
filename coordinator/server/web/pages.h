// What the web server shows. A page is HTML for the inside of <main>, with all text escaped. The
// script replaces only those of its top elements that have changed.
#pragma once

#include <map>
#include <span>
#include <string>

#include "common/base/json.h"
#include "coordinator/server/engine.h"

namespace muster {

// The parameters of a request, which the script copies from the page's own address.
class Query {
 public:
  explicit Query(std::multimap<std::string, std::string> values) : values_(std::move(values)) {}

  // Empty if it is absent.
  std::string Get(const std::string& name) const;
  std::vector<std::string> All(const std::string& name) const;
  // `job`, or the list in `compare`. Throws kInvalid for more than can be told apart in a chart.
  std::vector<int64_t> Jobs() const;

 private:
  std::multimap<std::string, std::string> values_;
};

std::string ClusterPage(Engine& engine, const Query& query);
std::string NodePage(Engine& engine, const Query& query);
// These three throw kNotFound.
std::string JobPage(Engine& engine, const BlobStore& blobs, int64_t id, const Query& query);
std::string ComparePage(Engine& engine, const Query& query);
// The charts of some jobs' metrics, in the form that charts.js describes.
Json JobSeries(Engine& engine, const Query& query);
// In the text exposition format.
std::string PrometheusText(Engine& engine);
std::string_view PlotlyScript();

// The search bar, and the tables of the jobs that it lets through.
std::string JobTables(Engine& engine, const Query& query);
// The place of a set of charts, with its controls. The script fills it whenever `version` changes.
std::string ChartsOfJobs(const std::string& version);
// A page of a job's predictions, the worst first. Empty if it has none.
std::string Predictions(const BlobStore& blobs, const v1::Job& job, const Query& query);
// Those that apply to the job, as text, by key in the order of the job file.
std::vector<std::pair<std::string, std::string>> SettingsAsText(const v1::JobSpec& spec);
// A lane for each rank, from the job's first placement to its end or to `now`.
std::string Timeline(const v1::Job& job, std::span<const v1::Event> events, int64_t now);
// The state of a job or node, in its colour.
std::string Badge(const std::string& state);
// A figure under its name. Both are text.
std::string Tile(const std::string& name, const std::string& value);
std::string Meter(double share, const std::string& text, bool alarming = false);
// The script puts it in the reader's time zone.
std::string Moment(int64_t time);
std::string JobLink(const v1::Job& job);
// Empty if it has none.
std::string LatestLoss(const v1::Job& job);

}  // namespace muster
