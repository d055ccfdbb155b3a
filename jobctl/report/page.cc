#include "jobctl/report/page.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/score_table.h"
#include "common/report/curves.h"
#include "common/report/layout.h"

namespace muster {
namespace {

constexpr std::string_view kPageHead = R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Muster report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 76rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin: 2.2rem 0 .6rem; border-bottom: 1px solid #8884; }
th:nth-child(-n+2), td:nth-child(-n+2) { text-align: left; }
)html";

// A job's colour is its place in the ranking, in every chart.
class Page {
 public:
  Page(const Comparison& comparison, const RunTable& runs,
       const std::map<int64_t, JobHistory>& histories)
      : comparison_(comparison),
        runs_(runs),
        entrants_(comparison.entrants),
        histories_(histories) {}

  std::string Render() const {
    const auto duration = [](double seconds) { return FormatDuration(Seconds(seconds)); };
    const auto dollars = [](double cost) { return "$" + FormatFigure(cost); };
    return std::format("{}{}</style>\n<h1>Muster report</h1>\n", kPageHead, ChartStyle()) +
           Ranking() +
           Section("Quality",
                   Figure("Loss",
                          "Lines are training, rings are validation, and red crosses are failures.",
                          Losses()) +
                       Figure(comparison_.metric, "On the test set, with 95% intervals.",
                              ScoreBars("", "", comparison_.metric))) +
           Section("Time",
                   Figure("Training", "The sum of the steps.",
                          Bars(&Entrant::train_seconds, duration)) +
                       Figure("Generation", "For the whole test set.",
                              Bars(&Entrant::generation_seconds, duration)) +
                       Figure("Speed-up",
                              "Against the same job on the fewest ranks. Dashes are the ideal.",
                              Scaling(false)) +
                       Figure("Efficiency", "Speed-up as a share of the ideal.", Scaling(true)) +
                       Figure("Generation latency",
                              "From the start of an example's batch to its end: the median, and on "
                              "to the 95th percentile.",
                              Latencies())) +
           Section("Cost", Figure("The whole job", "All its slots, from its start to its end.",
                                  Bars(&Entrant::cost, dollars)) +
                               Figure("A million training tokens", "Source and target tokens.",
                                      Bars(&Entrant::cost_per_million_tokens, dollars)) +
                               Figure(comparison_.metric + " for a dollar",
                                      "The score, divided by the whole job's cost.",
                                      Bars(&Entrant::score_per_dollar, FormatFigure)) +
                               Figure("A thousand predictions", "Generation alone.",
                                      Bars(&Entrant::cost_per_thousand_predictions, dollars))) +
           ByGroup("test_set") + ByGroup("direction") + ByGroup("language") + ByGroup("task") +
           "</html>\n";
  }

 private:
  int PlaceOf(const Entrant& entrant) const {
    return static_cast<int>(&entrant - entrants_.data());
  }

  static std::string TableOf(const Table& rows, bool with_swatches) {
    std::string html = "<div class=\"wide\"><table>";
    int place = -1;
    for (const auto& row : rows) {
      html += "<tr>";
      for (const std::string& cell : row)
        html += std::format("<{0}>{1}<bdi>{2}</bdi></{0}>", place < 0 ? "th" : "td",
                            with_swatches && place >= 0 && &cell == row.data() ? Swatch(place) : "",
                            EscapeHtml(cell));
      html += "</tr>\n";
      ++place;
    }
    return html + "</table></div>\n";
  }

  std::string Ranking() const {
    std::string html = std::format("<p>Ranked by {}.</p>\n", EscapeHtml(comparison_.Basis())) +
                       TableOf(comparison_.ToTable(), true);
    if (runs_.IsTelling())
      html +=
          std::format("<p>{}.</p>\n", EscapeHtml(runs_.Legend())) + TableOf(runs_.ToTable(), false);
    std::set<std::string> hardware;
    for (const Entrant& entrant : entrants_) {
      for (const v1::Platform& platform : entrant.job.platforms())
        hardware.insert(std::format("{} ({} a rank)", platform.hardware(),
                                    Count(platform.threads(), "thread")));
    }
    if (!hardware.empty())
      html += std::format("<p>Run on {}.</p>\n",
                          EscapeHtml(Join(std::vector(hardware.begin(), hardware.end()))));
    for (const std::string& note : comparison_.notes)
      html += std::format("<p><b>Note:</b> {}.</p>\n", EscapeHtml(note));
    return html;
  }

  std::string Bars(std::optional<double> Entrant::* field, std::string (*format)(double)) const {
    std::vector<Bar> bars;
    for (const Entrant& each : entrants_) {
      if (const std::optional<double> value = each.*field)
        bars.push_back({each.Label(), PlaceOf(each), *value, format(*value)});
    }
    return bars.empty() ? "" : BarChart(bars);
  }

  std::string Losses() const {
    std::vector<Series> curves;
    for (const Entrant& each : entrants_) {
      const auto& [steps, events] = histories_.at(each.job.id());
      if (steps.empty()) continue;
      Curve loss(steps.back().step(), PlaceOf(each), each.Label());
      for (const v1::StepMetrics& row : steps) loss.AddLoss(row);
      loss.AddResult(each.job.result());
      curves.push_back(loss.WithFailures(events));
    }
    return curves.empty() ? "" : LineChart(curves, "step", "loss");
  }

  std::string Scaling(bool efficiency) const {
    std::map<int64_t, Series> by_baseline;
    std::vector<Series> all;
    for (const Entrant& each : entrants_) {
      if (!each.speedup || !each.efficiency) continue;
      const double value = efficiency ? 100 * *each.efficiency : *each.speedup;
      const Point point{static_cast<double>(each.job.result().ranks()), value,
                        std::format("{}: {}", each.Label(), FormatFigure(value))};
      Series& series = by_baseline[each.baseline];
      if (each.job.id() == each.baseline) series.colour = PlaceOf(each);
      series.line.push_back(point);
      all.push_back({.colour = PlaceOf(each), .dots = {point}});
    }
    for (auto& [baseline, series] : by_baseline) {
      std::ranges::sort(series.line, {}, &Point::x);
      const Point first = series.line.front();
      const double last = series.line.back().x;
      all.insert(all.begin(),
                 {{.line = {first, {last, efficiency ? first.y : last / first.x}}}, series});
    }
    return all.empty() ? "" : LineChart(all, "ranks", efficiency ? "efficiency, %" : "speed-up");
  }

  std::string Latencies() const {
    std::vector<Bar> bars;
    for (const Entrant& each : entrants_) {
      if (!each.job.result().has_test()) continue;
      const double median = each.job.result().test().median_latency_seconds();
      const double high = each.job.result().test().p95_latency_seconds();
      bars.push_back({each.Label(), PlaceOf(each), median,
                      std::format("{}s, {}s", FormatFigure(median), FormatFigure(high)),
                      std::pair(median, high)});
    }
    return bars.empty() ? "" : BarChart(bars);
  }

  // Of one language or task, or with an empty `key` of the whole set.
  std::string ScoreBars(const std::string& key, const std::string& name,
                        const std::string& metric) const {
    std::vector<Bar> bars;
    for (const Entrant& each : entrants_) {
      if (!each.scores.contains(metric) ||
          (!key.empty() && (!each.scores.contains(key) || !each.scores[key].contains(name))))
        continue;
      const Json& group = key.empty() ? each.scores : each.scores[key][name];
      const double value = group[metric];
      bars.push_back({each.Label(), PlaceOf(each), value, std::format("{:.1f}", value),
                      group["intervals"][metric].get<std::pair<double, double>>()});
    }
    return bars.empty() ? "" : BarChart(bars, 100);
  }

  std::string ByGroup(const std::string& kind) const {
    const std::string key = "by_" + kind;
    const auto scored =
        std::ranges::find_if(entrants_, [](const Entrant& each) { return !each.scores.is_null(); });
    if (scored == entrants_.end()) return "";
    std::string metric = scored->scores.contains(comparison_.metric)
                             ? comparison_.metric
                             : DefaultMetric(scored->scores);
    // Splitting at spaces would score a whole Chinese or Thai sentence as one word.
    if (metric == "bleu" || metric == "bleu1") metric += "_icu";
    std::map<std::string, int64_t> sizes;
    for (const Entrant& each : entrants_) {
      if (!each.scores.contains(key)) continue;
      for (const auto& [name, group] : each.scores[key].items())
        sizes.emplace(name, group["examples"]);
    }
    std::string figures;
    for (const auto& [name, size] : sizes)
      figures += Figure(name, Count(size, "example"), ScoreBars(key, name, metric));
    return Section(std::format("{} by {}", metric, kind == "test_set" ? "test set" : kind),
                   figures);
  }

  const Comparison& comparison_;
  const RunTable& runs_;
  const std::vector<Entrant>& entrants_;
  const std::map<int64_t, JobHistory>& histories_;
};

}  // namespace

std::string ReportPage(const Comparison& comparison, const RunTable& runs,
                       const std::map<int64_t, JobHistory>& histories) {
  return Page(comparison, runs, histories).Render();
}

}  // namespace muster
