#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/hub/http.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr size_t kMaxNodeRows = 200;

// By node, and then by slot. Each is HTML.
using Holders = std::map<std::string, std::map<int, std::string>>;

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

std::string SlotsCell(const v1::Node& node, const Holders& holders) {
  std::string html = std::format("{} of {}", node.used_slots(), node.slots());
  if (!holders.contains(node.name())) return html;
  for (const auto& [slot, holder] : holders.at(node.name()))
    html += std::format("<small>slot {}: {}</small>", slot, holder);
  return html;
}

std::string NodeRow(const v1::Node& node, const Holders& holders) {
  // A lost node's readings are old.
  const v1::Health& health =
      node.state() == v1::LOST ? v1::Health::default_instance() : node.health();
  std::string gpus;
  for (const v1::Gpu& gpu : health.gpus()) gpus += GpuCell(gpu);
  std::vector<std::string> about = {node.platform().hardware()};
  about.insert(about.end(), node.labels().begin(), node.labels().end());
  return std::format(
      R"(<tr><td class="text"><a href="#node={}"><bdi>{}</bdi></a><small>{}</small></td><td class="text">{}<small>{}</small></td><td class="text">{}</td><td>{}</td><td>{}</td><td>{}</td><td>{}</td></tr>)",
      UrlEscape(node.name()), EscapeHtml(node.name()), EscapeHtml(Join(about, " · ")),
      Badge(v1::NodeState_Name(node.state())), EscapeHtml(node.reason()), SlotsCell(node, holders),
      gpus.empty() ? "–" : gpus,
      health.memory_bytes() == 0
          ? ""
          : Meter(health.cpu_percent() / 100, std::format("{:.0f}%", health.cpu_percent())),
      Fullness(health.free_memory_bytes(), health.memory_bytes()),
      Fullness(health.free_disk_bytes(), health.disk_bytes()));
}

struct Overview {
  std::vector<v1::Node> nodes;
  Holders holders;
  std::map<v1::JobState, int> jobs;
};

Overview OverviewOf(Engine& engine) {
  Overview overview;
  engine.Read([&](const core::Cluster& cluster, Database&) {
    overview.nodes = cluster.Nodes();
    cluster.VisitJobs([&](const v1::Job& job) {
      ++overview.jobs[job.state()];
      for (const v1::Member& member : job.members()) {
        overview.holders[member.node()][member.slot()] = std::format(
            "{}{}", JobLink(job),
            job.owner().empty() ? "" : std::format(" (<bdi>{}</bdi>)", EscapeHtml(job.owner())));
      }
      return true;
    });
  });
  // What is wrong comes first.
  std::ranges::stable_partition(overview.nodes,
                                [](const v1::Node& node) { return node.state() != v1::READY; });
  return overview;
}

std::string NodeTable(const Overview& overview) {
  const std::vector<v1::Node>& nodes = overview.nodes;
  if (nodes.empty())
    return R"(<p class="card quiet">No worker has joined. Start one with <code>muster-worker --join join.yaml</code>.</p>)";
  std::string html =
      R"(<div class="card wide"><table><tr><th>Node</th><th>State</th><th>Slots</th><th>GPUs</th><th>CPU</th><th>Memory</th><th>Disk</th></tr>)";
  for (const v1::Node& node : std::span(nodes).first(std::min(nodes.size(), kMaxNodeRows)))
    html += NodeRow(node, overview.holders);
  if (nodes.size() > kMaxNodeRows)
    html += std::format(
        R"(<tr><td colspan="7" class="quiet">And {} more, which <code>jobctl nodes</code> lists.</td></tr>)",
        nodes.size() - kMaxNodeRows);
  return html + "</table></div>";
}

}  // namespace

std::string ClusterPage(Engine& engine, const Query& query) {
  Overview overview = OverviewOf(engine);
  int slots = 0;
  int used = 0;
  for (const v1::Node& node : overview.nodes) {
    slots += node.state() == v1::READY ? node.slots() : node.used_slots();
    used += node.used_slots();
  }
  const auto count = [&](v1::JobState state) { return std::to_string(overview.jobs[state]); };
  return std::format(R"(<h1>Cluster</h1><div class="tiles">{}{}{}{}{}</div>)",
                     Tile("Nodes ready", std::format("{} of {}",
                                                     std::ranges::count(overview.nodes, v1::READY,
                                                                        &v1::Node::state),
                                                     overview.nodes.size())),
                     Tile("Slots in use", std::format("{} of {}", used, slots)),
                     Tile("Running", count(v1::RUNNING)), Tile("Waiting", count(v1::PENDING)),
                     Tile("Recovering", count(v1::RECOVERING))) +
         JobTables(engine, query) + "<h2>Nodes</h2>" + NodeTable(overview);
}

std::string NodePage(Engine& engine, const Query& query) {
  Overview overview = OverviewOf(engine);
  const std::string name = query.Get("node");
  if (!name.empty()) {
    std::erase_if(overview.nodes, [&](const v1::Node& node) { return node.name() != name; });
    if (overview.nodes.empty()) Fail(ErrorKind::kNotFound, "there is no node {}", Quoted(name));
  }
  return std::format(
      R"(<h1>{}</h1>{}<h2>Over time</h2><p class="quiet">Since the coordinator's start, for up to a week. Drag to zoom, and double-click to zoom out.</p><section id="charts"></section><data id="series" value="series/nodes" data-version="{}"></data>)",
      name.empty() ? "Nodes" : std::format("Node <bdi>{}</bdi>", EscapeHtml(name)),
      NodeTable(overview), UnixMilliseconds() / 5000);
}

}  // namespace muster
