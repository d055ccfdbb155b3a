#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr size_t kMaxRows = 200;
constexpr size_t kMaxEnded = 25;

std::string Meter(double share, const std::string& text, bool alarming = false) {
  return std::format(R"(<span class="meter{}"><i style="width:{:.0f}%"></i></span>{})",
                     alarming ? " alarm" : "", 100 * std::clamp(share, 0.0, 1.0), EscapeHtml(text));
}

std::string Fullness(uint64_t free, uint64_t total) {
  if (total == 0) return "";
  const double share = 1 - static_cast<double>(free) / static_cast<double>(total);
  return Meter(share, FormatBytes(free) + " free", share > 0.95);
}

std::string GpuCell(const v1::Gpu& gpu) {
  std::string notes = gpu.has_celsius() ? std::format(", {} °C", gpu.celsius()) : "";
  if (gpu.uncorrected_errors() > 0)
    notes += ", " + Count(static_cast<int64_t>(gpu.uncorrected_errors()), "ECC error");
  return std::format("<div>{}</div>",
                     Meter(gpu.use_percent() / 100.0,
                           std::format("{}%, {} free{}", gpu.use_percent(),
                                       FormatBytes(gpu.free_memory_bytes()), notes),
                           gpu.uncorrected_errors() > 0));
}

std::string NodeRow(const v1::Node& node) {
  // A lost node's readings are old.
  const v1::Health& health =
      node.state() == v1::LOST ? v1::Health::default_instance() : node.health();
  std::string gpus;
  for (const v1::Gpu& gpu : health.gpus()) gpus += GpuCell(gpu);
  std::vector<std::string> about = {node.platform().hardware()};
  about.insert(about.end(), node.labels().begin(), node.labels().end());
  return std::format(
      R"(<tr><td class="text"><b><bdi>{}</bdi></b><small>{}</small></td><td class="text">{}<small>{}</small></td><td>{} of {}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>)",
      EscapeHtml(node.name()), EscapeHtml(Join(about, " · ")),
      Badge(v1::NodeState_Name(node.state())), EscapeHtml(node.reason()), node.used_slots(),
      node.slots(), gpus.empty() ? "–" : gpus,
      health.memory_bytes() == 0
          ? ""
          : Meter(health.cpu_percent() / 100, std::format("{:.0f}%", health.cpu_percent())),
      Fullness(health.free_memory_bytes(), health.memory_bytes()),
      Fullness(health.free_disk_bytes(), health.disk_bytes()));
}

std::string JobRow(const v1::Job& job) {
  std::string progress = job.step() > 0 ? Count(job.step(), "step") : "";
  if (job.total_steps() > 0)
    progress = Meter(static_cast<double>(job.step()) / static_cast<double>(job.total_steps()),
                     std::format("{} of {}", job.step(), job.total_steps()));
  return std::format(
      R"(<tr><td class="text"><a href="#job={0}">{0} · <bdi>{1}</bdi></a><small>{2}</small></td><td class="text">{3}<small>{4}</small></td><td>{5}</td><td>{6}</td><td>{7}</td><td>{8}</td><td>{9}</td></tr>)",
      job.id(), EscapeHtml(job.spec().name()), EscapeHtml(job.spec().kind()),
      Badge(v1::JobState_Name(job.state())), EscapeHtml(job.reason()), progress, LatestLoss(job),
      job.world_size() > 0 ? std::to_string(job.world_size()) : "",
      job.spec().resources().priority(), job.restarts());
}

template <typename Row>
std::string TableOf(const std::string& title, const std::string& headings,
                    const std::vector<Row>& rows, size_t total, std::string (*render)(const Row&),
                    const std::string& if_empty) {
  std::string html = std::format("<h2>{}</h2>", title);
  if (rows.empty())
    return if_empty.empty() ? "" : std::format(R"({}<p class="card quiet">{}</p>)", html, if_empty);
  html += R"(<div class="card wide"><table><tr>)";
  for (const std::string& heading : Split(headings, ","))
    html += std::format("<th>{}</th>", heading);
  html += "</tr>";
  const size_t shown = std::min(rows.size(), kMaxRows);
  for (size_t i = 0; i < shown; ++i) html += render(rows[i]);
  html += "</table></div>";
  return shown == total
             ? html
             : std::format(
                   R"({}<p class="quiet">And {} more, which <code>jobctl</code> lists.</p>)", html,
                   total - shown);
}

}  // namespace

std::string Badge(const std::string& state) {
  return std::format(R"(<span class="badge {0}">{0}</span>)", Lower(state));
}

std::string Tile(const std::string& name, const std::string& value) {
  return value.empty() ? ""
                       : std::format("<div><small>{}</small><b>{}</b></div>", EscapeHtml(name),
                                     EscapeHtml(value));
}

std::string LatestLoss(const v1::Job& job) {
  const v1::StepMetrics& row = job.latest();
  return row.step() == 0 || (!row.reported().empty() && !row.reported().contains("loss"))
             ? ""
             : std::format("{:.4f}", row.loss());
}

std::string ClusterPage(Engine& engine) {
  std::vector<v1::Node> nodes;
  std::vector<v1::Job> queue;
  std::vector<v1::Job> ended;
  size_t all_ended = 0;
  engine.Read([&](const core::Cluster& cluster, Database&) {
    nodes = cluster.Nodes();
    cluster.VisitJobs([&](const v1::Job& job) {
      if (job.state() <= v1::PAUSED) {
        queue.push_back(job);
      } else if (++all_ended <= kMaxEnded) {
        ended.push_back(job);
      }
      return true;
    });
  });
  std::ranges::sort(queue, {}, [](const v1::Job& job) {
    return std::tuple(job.members().empty(), job.state() == v1::PAUSED,
                      -job.spec().resources().priority(), job.generation() == 0, job.id());
  });
  // What is wrong comes first.
  const auto ready = std::ranges::stable_partition(nodes, [](const v1::Node& node) {
                       return node.state() != v1::READY;
                     }).size();
  int slots = 0;
  int used = 0;
  for (const v1::Node& node : nodes) {
    slots += node.state() == v1::READY ? node.slots() : node.used_slots();
    used += node.used_slots();
  }
  const auto count = [&](v1::JobState state) {
    return std::to_string(std::ranges::count(queue, state, &v1::Job::state));
  };
  const std::string job_headings = "Job,State,Progress,Loss,Ranks,Priority,Restarts";
  return std::format(R"(<h1>Cluster</h1><div class="tiles">{}{}{}{}{}</div>)",
                     Tile("Nodes ready", std::format("{} of {}", ready, nodes.size())),
                     Tile("Slots in use", std::format("{} of {}", used, slots)),
                     Tile("Running", count(v1::RUNNING)), Tile("Waiting", count(v1::PENDING)),
                     Tile("Recovering", count(v1::RECOVERING))) +
         TableOf("Queue", job_headings, queue, queue.size(), JobRow,
                 "Nothing is queued. <code>jobctl submit job.yaml</code> adds a job.") +
         TableOf(
             "Nodes", "Node,State,Slots,GPUs,CPU,Memory,Disk", nodes, nodes.size(), NodeRow,
             "No worker has joined. Start one with <code>muster-worker --join join.yaml</code>.") +
         TableOf("Ended", job_headings, ended, all_ended, JobRow, "");
}

}  // namespace muster
