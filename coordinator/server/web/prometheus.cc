#include <cmath>

#include "common/base/text.h"
#include "common/cli/program.h"
#include "common/records/records.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

std::string Label(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char letter : Printable(value)) {
    if (letter == '\\' || letter == '"' || letter == '\n') escaped += '\\';
    escaped += letter == '\n' ? 'n' : letter;
  }
  return std::format("{}=\"{}\"", name, escaped);
}

// Keeps each metric's samples together, as the format asks.
class Exposition {
 public:
  // A name that ends with _total is a counter's.
  void Add(const std::string& name, std::string_view help, const std::string& labels, auto value) {
    std::string& text = families_[name];
    if (text.empty())
      text = std::format("# HELP muster_{0} {1}\n# TYPE muster_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
    const auto number = static_cast<double>(value);
    text += std::format("muster_{}{{{}}} {}\n", name, labels,
                        std::isfinite(number) ? std::format("{}", number) : "NaN");
  }

  std::string Text() const {
    std::string all;
    for (const auto& [name, text] : families_) all += text;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

void AddNodeMetrics(Exposition& out, const v1::Node& node) {
  const std::string labels = Label("node", node.name());
  out.Add("node_ready", "1 if the node takes ranks.", labels, node.state() == v1::READY);
  out.Add("node_slots", "Ranks that it can run at once.", labels, node.slots());
  out.Add("node_used_slots", "Ranks that it runs.", labels, node.used_slots());
  out.Add("node_last_seen_timestamp_seconds", "When it was last heard from.", labels,
          static_cast<double>(node.last_seen_time()) / 1000);
  if (node.state() == v1::LOST) return;
  const v1::Health& health = node.health();
  out.Add("node_cpu_ratio", "Share of its cores in use.", labels, health.cpu_percent() / 100);
  out.Add("node_free_memory_bytes", "Memory to be had without swapping.", labels,
          health.free_memory_bytes());
  out.Add("node_free_disk_bytes", "Room on the worker's disk.", labels, health.free_disk_bytes());
  for (int slot = 0; slot < health.gpus_size(); ++slot) {
    const v1::Gpu& gpu = health.gpus(slot);
    const std::string card = std::format("{},slot=\"{}\"", labels, slot);
    out.Add("gpu_free_memory_bytes", "Memory that no process holds.", card,
            gpu.free_memory_bytes());
    if (gpu.has_use_percent())
      out.Add("gpu_use_ratio", "Share of the time in use.", card, gpu.use_percent() / 100.0);
    if (gpu.has_celsius()) out.Add("gpu_temperature_celsius", "Of the die.", card, gpu.celsius());
    if (gpu.has_corrected_errors())
      out.Add("gpu_corrected_errors_total", "ECC errors that were corrected.", card,
              gpu.corrected_errors());
    if (gpu.has_uncorrected_errors())
      out.Add("gpu_uncorrected_errors_total", "ECC errors that were not.", card,
              gpu.uncorrected_errors());
  }
}

void AddJobMetrics(Exposition& out, const v1::Job& job) {
  // Not `job`, which Prometheus keeps for itself.
  const std::string labels =
      std::format("id=\"{}\",{}", job.id(), Label("name", job.spec().name()));
  const v1::StepMetrics& latest = job.latest();
  out.Add("job_step", "Steps finished.", labels, job.step());
  out.Add("job_planned_steps", "Steps in all; 0 until known.", labels, job.total_steps());
  out.Add("job_checkpoint_step", "The latest checkpoint's step.", labels, CheckpointStepOf(job));
  out.Add("job_ranks", "The size of its group.", labels, job.world_size());
  out.Add("job_restarts_total", "Unplanned failures.", labels, job.restarts());
  if (job.has_mirror())
    out.Add("job_mirror_failing", "1 if the last copy failed.", labels,
            !job.mirror().error().empty());
  if (!LatestLoss(job).empty()) out.Add("job_loss", "Of the latest step.", labels, latest.loss());
  if (latest.tokens() > 0)
    out.Add("job_tokens_per_second", "Of the latest step.", labels,
            static_cast<double>(latest.tokens()) / latest.step_seconds());
}

}  // namespace

std::string PrometheusText(Engine& engine) {
  std::vector<v1::Node> nodes;
  std::vector<v1::Job> started;
  std::map<int, int64_t> jobs_in;
  engine.Read([&](const core::Cluster& cluster, Database&) {
    nodes = cluster.Nodes();
    cluster.VisitJobs([&](const v1::Job& job) {
      ++jobs_in[job.state()];
      if (core::IsActive(job) && job.generation() > 0) started.push_back(job);
      return true;
    });
  });
  Exposition out;
  out.Add("build_info", "The coordinator's version.", Label("version", Version()), 1);
  for (int state = 0; state <= v1::JobState_MAX; ++state)
    out.Add("jobs", "Jobs by state.", Label("state", v1::JobState_Name(state)), jobs_in[state]);
  for (int state = 0; state <= v1::NodeState_MAX; ++state)
    out.Add("nodes", "Nodes by state.", Label("state", v1::NodeState_Name(state)),
            std::ranges::count(nodes, static_cast<v1::NodeState>(state), &v1::Node::state));
  for (const v1::Node& node : nodes) AddNodeMetrics(out, node);
  for (const v1::Job& job : started) AddJobMetrics(out, job);
  return out.Text();
}

}  // namespace muster
