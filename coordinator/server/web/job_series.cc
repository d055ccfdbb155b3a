#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "common/base/units.h"
#include "common/records/job_json.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr size_t kShownPoints = 600;
constexpr int64_t kMostRowsRead = 20'000;  // Of a job, for each view; a zoom shows those between.
constexpr size_t kMostCharts = 32;

struct Points {
  std::vector<double> x;
  std::vector<double> y;
};

// TensorBoard's: a moving average that is corrected for its start.
Points Smoothed(Points points, double weight) {
  double sum = 0;
  double share = 0;
  for (double& y : points.y) {
    sum = sum * weight + y * (1 - weight);
    share = share * weight + (1 - weight);
    y = sum / share;
  }
  return points;
}

// The means of equal runs. One point on each side of the range stays, for the line to reach it.
Points Thinned(const Points& points, double from, double to) {
  const auto begin = static_cast<size_t>(
      std::max<ptrdiff_t>(std::ranges::lower_bound(points.x, from) - points.x.begin() - 1, 0));
  const size_t end = std::min<size_t>(std::ranges::upper_bound(points.x, to) - points.x.begin() + 1,
                                      points.x.size());
  const size_t run = (std::max(end, begin) - begin) / kShownPoints + 1;
  Points thinned;
  for (size_t first = begin; first < end; first += run) {
    const size_t last = std::min(first + run, end);
    thinned.x.push_back(points.x[last - 1]);
    thinned.y.push_back(std::reduce(points.y.data() + first, points.y.data() + last) /
                        static_cast<double>(last - first));
  }
  return thinned;
}

class JobCurves {
 public:
  JobCurves(Engine& engine, const v1::Job& job, const Query& query)
      : by_time_(query.Get("x") == "time"),
        from_(ParseNumber(query.Get("from")).value_or(-INFINITY)),
        to_(ParseNumber(query.Get("to")).value_or(INFINITY)),
        weight_(std::clamp(ParseNumber(query.Get("smooth")).value_or(0), 0.0, 0.999)) {
    const double whole = std::max(XOf(job.latest()), 1e-9);
    const double shown =
        std::clamp((std::min(to_, whole) - std::max(from_, 0.0)) / whole, 0.0, 1.0);
    const int64_t coarse = job.step() / kMostRowsRead + 1;
    const int64_t fine = std::llround(shown * static_cast<double>(job.step())) / kMostRowsRead + 1;
    int64_t last_taken = 0;
    size_t last_names = 0;
    engine.ReadSteps(job.id(), [&](const v1::StepMetrics& row) {
      const double x = XOf(row);
      const bool is_rare =
          row.has_validation_loss() ||
          std::exchange(last_names, row.reported().size()) != row.reported().size();
      if (is_rare || row.step() - last_taken >= (x >= from_ && x <= to_ ? fine : coarse)) {
        last_taken = row.step();
        Add(row);
      }
    });
    if (job.result().has_validation_loss() && !curves_.contains("validation_loss"))
      curves_["validation_loss"] = {{XOfStep(job.result().step())},
                                    {job.result().validation_loss()}};
    for (const v1::Event& event : engine.ReadEvents(job.id())) {
      if (event.kind() == "failure") failures_.emplace_back(XOfStep(event.step()), event.message());
    }
  }

  const std::map<std::string, Points>& curves() const { return curves_; }

  void AddLines(const std::string& metric, const Json& about, Json& lines) const {
    const auto add = [&](const char* kind, const Points& points) -> Json& {
      Json& line = lines.emplace_back(about);
      line.update({{"kind", kind}, {"x", points.x}, {"y", points.y}});
      return line;
    };
    if (metric == "loss" && curves_.contains("validation_loss"))
      add("rings", Thinned(curves_.at("validation_loss"), from_, to_));
    if (!curves_.contains(metric)) return;
    const Points& points = curves_.at(metric);
    if (weight_ > 0) add("faint", Thinned(points, from_, to_));
    const Points line = Thinned(Smoothed(points, weight_), from_, to_);
    add("line", line);
    Points crosses;
    std::vector<std::string> notes;
    for (const auto& [x, message] : failures_) {
      if (x < from_ || x > to_ || line.x.empty()) continue;
      const auto near =
          std::ranges::lower_bound(line.x.begin(), line.x.end() - 1, x) - line.x.begin();
      crosses.x.push_back(line.x[near]);
      crosses.y.push_back(line.y[near]);
      notes.push_back(message);
    }
    if (!notes.empty()) add("failures", crosses)["notes"] = notes;
  }

 private:
  double XOf(const v1::StepMetrics& row) const {
    return by_time_ ? row.train_seconds() / 60 : static_cast<double>(row.step());
  }

  double XOfStep(int64_t step) const {
    if (!by_time_ || places_.empty()) return by_time_ ? 0 : static_cast<double>(step);
    const auto found = places_.lower_bound(step);
    return found == places_.end() ? places_.rbegin()->second : found->second;
  }

  void Add(const v1::StepMetrics& row) {
    const double x = places_[row.step()] = XOf(row);
    for (const Json values = MetricsToJson(row); const auto& each : values.items()) {
      const bool has_room = curves_.size() < 256 || curves_.contains(each.key());
      if (each.key() == "step" || each.key() == "time" || !has_room ||
          !std::isfinite(each.value().get<double>()))
        continue;
      curves_[each.key()].x.push_back(x);
      curves_[each.key()].y.push_back(each.value().get<double>());
    }
  }

  const bool by_time_;
  const double from_;
  const double to_;
  const double weight_;
  std::map<std::string, Points> curves_;
  std::map<int64_t, double> places_;  // By step.
  std::vector<std::pair<double, std::string>> failures_;
};

// A command reports what matters to it. Of Muster's own many figures, two do.
std::vector<std::string> UsualCharts(const std::set<std::string>& names, bool any_command) {
  std::vector<std::string> charts;
  if (names.contains("loss")) charts.emplace_back("loss");
  std::ranges::copy_if(names, std::back_inserter(charts), [&](const std::string& name) {
    if (!any_command) return name == "tokens_per_second";
    return name != "loss" && name != "ranks" && name != "step_seconds" &&
           (name != "validation_loss" || !names.contains("loss"));
  });
  charts.resize(std::min<size_t>(charts.size(), 6));
  return charts.empty() && !names.empty() ? std::vector{*names.rbegin()} : charts;
}

}  // namespace

Json JobSeries(Engine& engine, const Query& query) {
  std::vector<v1::Job> jobs;
  engine.Read([&](const core::Cluster& cluster, Database&) {
    for (const int64_t id : query.Jobs()) jobs.push_back(cluster.Job(id));
  });
  std::vector<JobCurves> curves;
  std::set<std::string> names;
  for (const v1::Job& job : jobs) {
    for (const auto& [name, points] : curves.emplace_back(engine, job, query).curves())
      names.insert(name);
  }
  std::vector<std::string> metrics = query.All("chart");
  if (metrics.empty())
    metrics = UsualCharts(
        names, std::ranges::any_of(jobs, [](const v1::Job& job) { return IsCommand(job.spec()); }));
  metrics.resize(std::min(metrics.size(), kMostCharts));
  Json charts = Json::array();
  for (const std::string& metric : metrics) {
    Json lines = Json::array();
    for (size_t job = 0; job < jobs.size(); ++job)
      curves[job].AddLines(
          metric,
          {{"name", std::format("{} · {}", jobs[job].id(), jobs[job].spec().name())},
           {"colour", job}},
          lines);
    charts.push_back({{"title", metric}, {"lines", lines}});
  }
  return {{"axis", query.Get("x") == "time" ? "minutes of training" : "step"},
          {"names", names},
          {"charts", charts}};
}

}  // namespace muster
