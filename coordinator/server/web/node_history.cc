#include "coordinator/server/web/node_history.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/units.h"
#include "common/base/waiting.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kSamplePeriod{5};
constexpr size_t kRecentReadings = 720;
constexpr size_t kReadingsInMean = 120;
constexpr size_t kOlderReadings = 1008;

enum NodeChart : uint8_t { kGpuUse, kGpuHeat, kGpuMemory, kCpuUse, kMemoryUse, kSlotsInUse };
constexpr std::array kChartTitles = {"GPU use (%)", "GPU temperature (°C)", "GPU memory in use (%)",
                                     "CPU use (%)", "Memory in use (%)",    "Slots in use"};

double PercentUsed(uint64_t free, uint64_t total) {
  return total == 0 ? NAN : 100 - 100 * static_cast<double>(free) / static_cast<double>(total);
}

}  // namespace

NodeHistory::NodeHistory(Engine& engine)
    : thread_([this, &engine](const std::stop_token& stop) {
        while (SleepFor(kSamplePeriod, stop)) {
          std::vector<v1::Node> nodes;
          engine.Read([&](const core::Cluster& cluster, Database&) { nodes = cluster.Nodes(); });
          Sample(nodes);
        }
      }) {}

void NodeHistory::Track::Add(Reading reading) {
  recent.push_back(reading);
  if (recent.size() < kRecentReadings + kReadingsInMean) return;
  float sum = 0;
  float known = 0;
  for (size_t i = 0; i < kReadingsInMean; ++i) {
    if (std::isnan(recent[i].value)) continue;
    sum += recent[i].value;
    ++known;
  }
  older.push_back({recent[kReadingsInMean / 2].time, known == 0 ? NAN : sum / known});
  recent.erase(recent.begin(), recent.begin() + kReadingsInMean);
  if (older.size() > kOlderReadings) older.pop_front();
}

void NodeHistory::Sample(const std::vector<v1::Node>& nodes) {
  const int64_t now = UnixMilliseconds();
  const std::scoped_lock lock(mutex_);
  for (const v1::Node& node : nodes) {
    const auto add = [&](NodeChart chart, int gpu, double value) {
      tracks_[{chart, node.name(), gpu}].Add(
          {now, node.state() == v1::LOST ? NAN : static_cast<float>(value)});
    };
    const v1::Health& health = node.health();
    for (int slot = 0; slot < health.gpus_size(); ++slot) {
      const v1::Gpu& gpu = health.gpus(slot);
      if (gpu.has_use_percent()) add(kGpuUse, slot, gpu.use_percent());
      if (gpu.has_celsius()) add(kGpuHeat, slot, gpu.celsius());
      add(kGpuMemory, slot, PercentUsed(gpu.free_memory_bytes(), gpu.memory_bytes()));
    }
    add(kCpuUse, -1, health.cpu_percent());
    add(kMemoryUse, -1, PercentUsed(health.free_memory_bytes(), health.memory_bytes()));
    add(kSlotsInUse, -1, node.used_slots());
  }
  // A node that was forgotten has had no reading just now.
  std::erase_if(tracks_, [&](const auto& track) {
    return track.second.recent.back().time != now &&
           std::ranges::count(nodes, std::get<1>(track.first), &v1::Node::name) == 0;
  });
}

Json NodeHistory::Charts(const std::string& node) const {
  constexpr size_t kMostLines = 64;
  Json charts = Json::array();
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, track] : tracks_) {
    const auto& [chart, name, gpu] = key;
    if (!node.empty() && name != node) continue;
    if (charts.empty() || charts.back()["title"] != kChartTitles.at(chart))
      charts.push_back({{"title", kChartTitles.at(chart)}, {"lines", Json::array()}});
    Json& lines = charts.back()["lines"];
    if (lines.size() == kMostLines) continue;
    std::vector<int64_t> x;
    std::vector<double> y;
    for (const std::deque<Reading>* readings : {&track.older, &track.recent}) {
      for (const Reading& reading : *readings) {
        x.push_back(reading.time);
        y.push_back(std::round(static_cast<double>(reading.value) * 10) / 10);
      }
    }
    lines.push_back({{"name", gpu < 0 ? name : std::format("{}, GPU {}", name, gpu)},
                     {"colour", lines.size()},
                     {"kind", "line"},
                     {"x", x},
                     {"y", y}});
  }
  return {{"axis", "date"}, {"charts", charts}};
}

}  // namespace muster
