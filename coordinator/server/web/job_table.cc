#include <algorithm>
#include <cmath>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr size_t kMaxJobRows = 200;

// chrF, or accuracy for a test of choices; null if there is neither.
const v1::Score* HeadlineScore(const v1::Job& job) {
  const auto& scores = job.result().test().scores();
  const auto found = std::ranges::find_if(scores, [](const v1::Score& score) {
    return score.metric() == "chrf" || score.metric() == "accuracy";
  });
  return found == scores.end() ? nullptr : &*found;
}

struct Column {
  std::string key;  // For `sort`.
  std::string heading;
  // Jobs with NaN come last in either direction. Text breaks ties.
  std::function<std::pair<double, std::string>(const v1::Job&)> order;
};

const std::vector<Column>& Columns() {
  const auto number = [](auto of) {
    return
        [of](const v1::Job& job) { return std::pair(static_cast<double>(of(job)), std::string()); };
  };
  static const std::vector<Column> kColumns = {
      {"id", "Job", number([](const v1::Job& job) { return job.id(); })},
      {"name", "Name", [](const v1::Job& job) { return std::pair(0.0, Lower(job.spec().name())); }},
      {"owner", "Owner", [](const v1::Job& job) { return std::pair(0.0, Lower(job.owner())); }},
      {"state", "State", number([](const v1::Job& job) { return job.state(); })},
      {"step", "Progress", number([](const v1::Job& job) { return job.step(); })},
      {"loss", "Loss", number([](const v1::Job& job) {
         return LatestLoss(job).empty() ? NAN : job.latest().loss();
       })},
      {"validation", "Validation", number([](const v1::Job& job) {
         return job.result().has_validation_loss() ? job.result().validation_loss() : NAN;
       })},
      {"score", "Score", number([](const v1::Job& job) {
         return HeadlineScore(job) != nullptr ? HeadlineScore(job)->value() : NAN;
       })},
      {"ranks", "Ranks", number([](const v1::Job& job) { return job.world_size(); })},
      {"priority", "Priority",
       number([](const v1::Job& job) { return job.spec().resources().priority(); })}};
  return kColumns;
}

std::string JobRow(const v1::Job& job) {
  std::string progress = job.step() > 0 ? Count(job.step(), "step") : "";
  if (job.total_steps() > 0)
    progress = Meter(static_cast<double>(job.step()) / static_cast<double>(job.total_steps()),
                     std::format("{} of {}", job.step(), job.total_steps()));
  const v1::Score* score = HeadlineScore(job);
  const std::string about =
      job.spec().kind() + (job.restarts() > 0 ? " · " + Count(job.restarts(), "restart") : "");
  return std::format(
      R"(<tr><td><label><input type="checkbox" class="pick" value="{0}"> {0}</label></td><td class="text"><a href="#job={0}"><bdi>{1}</bdi></a><small>{2}</small></td><td><bdi>{3}</bdi></td><td class="text">{4}<small>{5}</small></td><td>{6}</td><td>{7}</td><td>{8}</td><td>{9}</td><td>{10}</td><td>{11}</td></tr>)",
      job.id(), EscapeHtml(job.spec().name()), EscapeHtml(about), EscapeHtml(job.owner()),
      Badge(v1::JobState_Name(job.state())), EscapeHtml(job.reason()), progress, LatestLoss(job),
      job.result().has_validation_loss() ? std::format("{:.4f}", job.result().validation_loss())
                                         : "",
      score == nullptr ? ""
                       : std::format("{:.1f}<small>{}</small>", score->value(),
                                     score->metric() == "chrf" ? "chrF" : "accuracy"),
      job.world_size() > 0 ? std::to_string(job.world_size()) : "",
      job.spec().resources().priority());
}

std::function<bool(const v1::Job&)> FilterOf(const Query& query) {
  return [words = Split(Lower(query.Get("search")), " "), state = query.Get("state"),
          owner = query.Get("owner")](const v1::Job& job) {
    if ((!state.empty() && Lower(v1::JobState_Name(job.state())) != state) ||
        (!owner.empty() && job.owner() != owner))
      return false;
    if (words.empty()) return true;
    const std::string text = Lower(std::format("{} {} {} {} {} {} {}", job.id(), job.spec().name(),
                                               job.owner(), job.sweep(), job.spec().model().from(),
                                               job.spec().command(), job.reason()));
    return std::ranges::all_of(
        words, [&](const std::string& word) { return text.find(word) != text.npos; });
  };
}

// `sort` is a column's key, after a minus for the falling order.
void SortJobs(std::vector<const v1::Job*>& jobs, const std::string& sort) {
  const bool falling = sort.starts_with('-');
  const auto column = std::ranges::find(Columns(), sort.substr(falling ? 1 : 0), &Column::key);
  if (column == Columns().end()) return;
  std::ranges::stable_sort(jobs, [&](const v1::Job* first, const v1::Job* second) {
    const auto a = column->order(*first);
    const auto b = column->order(*second);
    if (std::isnan(a.first) || std::isnan(b.first)) return !std::isnan(a.first);
    return falling ? b < a : a < b;
  });
}

std::string JobTable(const std::string& title, std::vector<const v1::Job*> jobs,
                     const std::string& sort, const std::string& if_empty) {
  if (jobs.empty())
    return std::format(R"(<h2>{}</h2><p class="card quiet">{}</p>)", title, if_empty);
  SortJobs(jobs, sort);
  std::string html = std::format(R"(<h2>{}</h2><div class="card wide tall" id="{}"><table><tr>)",
                                 title, Lower(title));
  for (const Column& column : Columns()) {
    html += std::format(R"(<th><button data-name="sort" value="{}{}">{}{}</button></th>)",
                        sort == column.key ? "-" : "", column.key, column.heading,
                        sort == column.key         ? " ▲"
                        : sort == "-" + column.key ? " ▼"
                                                   : "");
  }
  html += "</tr>";
  for (const v1::Job* job : std::span(jobs).first(std::min(jobs.size(), kMaxJobRows)))
    html += JobRow(*job);
  if (jobs.size() > kMaxJobRows)
    html += std::format(
        R"(<tr><td colspan="10" class="quiet">And {} more; search to find them.</td></tr>)",
        jobs.size() - kMaxJobRows);
  return html + "</table></div>";
}

std::string SearchBar(const std::set<std::string>& owners) {
  std::string states;
  for (int state = 0; v1::JobState_IsValid(state); ++state)
    states += std::format("<option>{}</option>", Lower(v1::JobState_Name(state)));
  std::string people;
  for (const std::string& owner : owners)
    people += std::format(R"(<option value="{0}">{0}</option>)", EscapeHtml(owner));
  return std::format(
      R"(<form class="controls"><input name="search" type="search" placeholder="Search the jobs" aria-label="Search the jobs"><select name="state" aria-label="State"><option value="">any state</option>{}</select><select name="owner" aria-label="Owner"><option value="">any owner</option>{}</select><a id="compare" class="button"></a></form>)",
      states, people);
}

}  // namespace

std::string JobTables(Engine& engine, const Query& query) {
  std::string html;
  const auto admits = FilterOf(query);
  engine.Read([&](const core::Cluster& cluster, Database&) {
    std::set<std::string> owners;
    std::vector<const v1::Job*> queue;
    std::vector<const v1::Job*> ended;
    bool hides = false;
    cluster.VisitJobs([&](const v1::Job& job) {
      if (!job.owner().empty()) owners.insert(job.owner());
      if (admits(job)) {
        (job.state() <= v1::PAUSED ? queue : ended).push_back(&job);
      } else {
        hides = true;
      }
      return true;
    });
    std::map<int64_t, size_t> turns;
    for (const int64_t id : cluster.Queue()) turns.emplace(id, turns.size());
    std::ranges::sort(queue, {}, [&](const v1::Job* job) {
      return std::tuple(job->members().empty(),
                        turns.contains(job->id()) ? turns.at(job->id()) : SIZE_MAX, job->id());
    });
    const std::string sort = query.Get("sort");
    html = SearchBar(owners) +
           JobTable("Queue", queue, sort,
                    hides ? "No job here matches."
                          : "Nothing is queued. <code>jobctl submit job.yaml</code> adds a job.") +
           JobTable("Ended", ended, sort, hides ? "No job here matches." : "No job has ended yet.");
  });
  return html;
}

}  // namespace muster
