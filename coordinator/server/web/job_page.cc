#include <algorithm>

#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/layout_keys.h"
#include "common/os/contents.h"
#include "common/records/records.h"
#include "common/report/charts.h"
#include "common/report/layout.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr size_t kShownLines = 200;

std::string Tiles(const v1::Job& job) {
  const v1::StepMetrics& latest = job.latest();
  const bool moving = job.state() == v1::RUNNING && latest.step() > 0;
  std::string html =
      Tile("Step", job.total_steps() > 0 ? std::format("{} of {}", job.step(), job.total_steps())
                                         : std::to_string(job.step())) +
      Tile("Loss", LatestLoss(job));
  if (job.result().has_validation_loss())
    html += Tile("Validation loss", std::format("{:.4f}", job.result().validation_loss()));
  if (moving && latest.tokens() > 0)
    html +=
        Tile("Tokens a second", std::format("{:.0f}", static_cast<double>(latest.tokens()) /
                                                          std::max(latest.step_seconds(), 1e-9)));
  if (moving && job.total_steps() > job.step())
    html += Tile("Time left",
                 FormatDuration(Seconds(latest.train_seconds() / static_cast<double>(job.step()) *
                                        static_cast<double>(job.total_steps() - job.step()))));
  if (job.world_size() > 0) html += Tile("Ranks", std::to_string(job.world_size()));
  html += Tile("Restarts", std::to_string(job.restarts()));
  if (!job.checkpoints().empty())
    html += Tile("Checkpoint", std::format("step {}", CheckpointStepOf(job)));
  if (job.spec().checkpoint().has_mirror())
    html += Tile("Mirror", !job.mirror().error().empty()            ? "failing"
                           : job.mirror().mark() == MirrorMark(job) ? "up to date"
                                                                    : "copying");
  return std::format(R"(<div class="tiles">{}</div>)", html);
}

std::string SettingsOfJob(const v1::Job& job) {
  std::string rows;
  for (const auto& [key, value] : SettingsAsText(job.spec()))
    rows +=
        std::format("<div><code>{}</code><bdi>{}</bdi></div>", EscapeHtml(key), EscapeHtml(value));
  return std::format(R"(<h2>Settings</h2><div class="card settings">{}</div>)", rows);
}

std::string Scores(const BlobStore& blobs, const v1::Job& job) {
  const auto file = FindFile(job.result().outputs(), kScoresFile);
  if (!file || !blobs.Has(file->blob())) return "";
  const Json scores = ReadJsonObject({kScoresFile, blobs.PathOf(file->blob())});
  std::string figures;
  for (const auto& [metric, title] :
       {std::pair("chrf", "chrF"), std::pair("bleu", "BLEU"),
        std::pair("bleu_icu", "BLEU over ICU's words, which isn't sacreBLEU's"),
        std::pair("accuracy", "Accuracy")}) {
    if (!scores.contains(metric)) continue;
    std::vector<Bar> bars;
    const auto add = [&, key = metric](const std::string& name, const Json& group, int colour) {
      const double value = group.at(key);
      bars.push_back({name, colour, value, std::format("{:.1f}", value),
                      group.at("intervals").at(key).get<std::pair<double, double>>()});
    };
    add("all", scores, 0);
    for (const Json directions = scores.value("by_direction", Json());
         const auto& each : directions.items())
      add(each.key(), each.value(), 2);
    for (const auto& [name, group] : scores.at("by_language").items()) add(name, group, 4);
    figures += Figure(title, "On the test set, with 95% intervals.", BarChart(bars, 100));
  }
  return Section("Scores by language", figures);
}

std::string Events(std::span<const v1::Event> events) {
  std::string html = R"(<h2>Events</h2><div class="card lines" id="events">)";
  for (const v1::Event& event : events.last(std::min(events.size(), kShownLines))) {
    html +=
        std::format(R"(<div>{0}<b class="{1}">{1}</b><bdi>{2}</bdi></div>)", Moment(event.time()),
                    EscapeHtml(event.kind()), EscapeHtml(MessageWithAuthor(event)));
  }
  return html + "</div>";
}

std::string Logs(std::span<const v1::LogLine> lines) {
  if (lines.empty()) return "";
  std::string html = R"(<h2>Logs</h2><div class="card lines code" id="logs">)";
  for (const v1::LogLine& line : lines) {
    html += std::format("<div>{}<b>{}</b><bdi>{}</bdi></div>", Moment(line.time()),
                        line.rank() < 0 ? "spare" : std::format("rank {}", line.rank()),
                        EscapeHtml(line.text()));
  }
  return html + "</div>";
}

}  // namespace

std::string JobPage(Engine& engine, const BlobStore& blobs, int64_t id, const Query& query) {
  v1::Job job;
  std::vector<v1::LogLine> lines;
  engine.Read([&](const core::Cluster& cluster, Database& database) {
    job = cluster.Job(id);
    lines = database.LastLogs(id, kShownLines);
  });
  const std::vector<v1::Event> events = engine.ReadEvents(id);
  const std::string what =
      IsCommand(job.spec()) ? Join(SettingsOf(job.spec()).command, " ") : job.spec().model().from();
  const Parallelism layout = LayoutOf(job.spec());
  const std::string divided =
      layout == Parallelism() ? ""
                              : std::format(" · <code>parallel: {}</code>", DescribeLayout(layout));
  return std::format(
             R"(<h1>Job {} · <bdi>{}</bdi> {}</h1><p class="quiet"><code>{}</code>{}{} · <bdi>{}</bdi></p>)",
             id, EscapeHtml(job.spec().name()), Badge(v1::JobState_Name(job.state())),
             EscapeHtml(what), divided,
             job.owner().empty() ? "" : std::format(" · <bdi>{}</bdi>", EscapeHtml(job.owner())),
             EscapeHtml(job.reason())) +
         Tiles(job) +
         (job.step() > 0 ? ChartsOfJobs(std::format("{} {}", job.step(), events.size())) : "") +
         Timeline(job, events, UnixMilliseconds()) + Scores(blobs, job) +
         Predictions(blobs, job, query) + Events(events) + Logs(lines) + SettingsOfJob(job);
}

}  // namespace muster
