#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/job_key.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {

std::string Query::Get(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? "" : Printable(found->second);
}

std::vector<std::string> Query::All(const std::string& name) const {
  std::vector<std::string> all;
  for (auto [each, end] = values_.equal_range(name); each != end; ++each)
    all.push_back(Printable(each->second));
  return all;
}

std::vector<int64_t> Query::Jobs() const {
  constexpr size_t kMostJobs = 16;
  std::vector<int64_t> ids;
  for (const std::string& word : Split(Get(Get("job").empty() ? "compare" : "job"), ",")) {
    if (const int64_t id = ParseCount(word).value_or(0); std::ranges::count(ids, id) == 0)
      ids.push_back(id);
    if (ids.size() > kMostJobs) FailInvalid("Pick at most {} jobs to compare.", kMostJobs);
  }
  return ids;
}

std::string ChartsOfJobs(const std::string& version) {
  return std::format(R"html(<h2>Training</h2><form class="controls">
<label>By <select name="x"><option value="">step</option><option value="time">training time</option></select></label>
<label>Smoothing <input name="smooth" type="range" min="0" max="0.99" step="0.01" value="0"></label>
<label><input name="log" type="checkbox"> Log scale</label>
<select id="add-chart" aria-label="Add a chart"><option value="">Add a chart…</option></select>
<span class="quiet">Drag to zoom, and double-click to zoom out. Rings are validation, and red crosses are failures.</span>
</form><section id="charts"></section><data id="series" value="series/jobs" data-version="{}"></data>)html",
                     EscapeHtml(version));
}

std::vector<std::pair<std::string, std::string>> SettingsAsText(const v1::JobSpec& spec) {
  std::vector<std::pair<std::string, std::string>> settings;
  for (const JobKey& key : JobKeys()) {
    const Json value = key.Get(spec);
    if (value.is_null() || !key.AppliesTo(spec)) continue;
    if (!key.variables) {
      settings.emplace_back(key.key, value.is_string() ? value.get<std::string>() : value.dump());
      continue;
    }
    for (const JobSettings all = SettingsOf(spec); const auto& [name, text] : all.program.env)
      settings.emplace_back(std::format("{}.{}", key.key, name), text);
  }
  return settings;
}

std::string Badge(const std::string& state) {
  return std::format(R"(<span class="badge {0}">{0}</span>)", Lower(state));
}

std::string Tile(const std::string& name, const std::string& value) {
  return value.empty() ? ""
                       : std::format("<div><small>{}</small><b>{}</b></div>", EscapeHtml(name),
                                     EscapeHtml(value));
}

std::string Meter(double share, const std::string& text, bool alarming) {
  return std::format(R"(<span class="meter{}"><i style="width:{:.0f}%"></i></span>{})",
                     alarming ? " alarm" : "", 100 * std::clamp(share, 0.0, 1.0), EscapeHtml(text));
}

std::string Moment(int64_t time) { return std::format(R"(<time data-at="{}"></time>)", time); }

std::string JobLink(const v1::Job& job) {
  return std::format(R"(<a href="#job={0}">{0} · <bdi>{1}</bdi></a>)", job.id(),
                     EscapeHtml(job.spec().name()));
}

std::string LatestLoss(const v1::Job& job) {
  const v1::StepMetrics& row = job.latest();
  return row.step() == 0 || (!row.reported().empty() && !row.reported().contains("loss"))
             ? ""
             : std::format("{:.4f}", row.loss());
}

}  // namespace muster
