#include <algorithm>

#include "common/base/units.h"
#include "common/report/charts.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

// A rank's time on one node. It may be forming its group at first.
struct Stay {
  std::string node;
  int64_t start = 0;
  int64_t end = 0;
  bool working = false;
};

std::vector<std::vector<Stay>> StaysByRank(std::span<const v1::Event> events, int64_t end) {
  std::vector<std::vector<Stay>> lanes;
  std::vector<std::string> nodes;
  bool working = false;
  for (const v1::Event& event : events) {
    const std::string& kind = event.kind();
    if (kind == "placed") {
      nodes.assign(event.nodes().begin(), event.nodes().end());
    } else if (kind == "started" || kind == "recovered") {
      working = true;
    } else if (kind == "failure" || kind == "released" || kind == "paused" || kind == "cancelled" ||
               kind == "failed" || kind == "succeeded" || kind == "restored") {
      nodes.clear();
      working = false;
    } else {
      continue;
    }
    lanes.resize(std::max(lanes.size(), nodes.size()));
    for (size_t rank = 0; rank < lanes.size(); ++rank) {
      std::vector<Stay>& lane = lanes[rank];
      const bool open = !lane.empty() && lane.back().end == end;
      if (open && rank < nodes.size() && lane.back().node == nodes[rank] &&
          lane.back().working == working)
        continue;
      if (open) lane.back().end = std::min(event.time(), end);
      if (rank < nodes.size()) lane.push_back({nodes[rank], event.time(), end, working});
    }
  }
  return lanes;
}

}  // namespace

std::string Timeline(const v1::Job& job, std::span<const v1::Event> events, int64_t now) {
  const int64_t start = job.start_time();
  const int64_t end = std::max(job.end_time() == 0 ? now : job.end_time(), start + 1);
  const auto lanes = StaysByRank(events, end);
  if (lanes.empty()) return "";
  const auto percent = [&](int64_t time) {
    return std::clamp(100 * static_cast<double>(time - start) / static_cast<double>(end - start),
                      0.0, 100.0);
  };

  std::map<std::string, int> colours;
  std::string html = R"(<h2>Ranks</h2><div class="card"><div class="timeline">)";
  for (size_t rank = 0; rank < lanes.size(); ++rank) {
    html += std::format("<span>rank {}</span><div>", rank);
    for (const Stay& stay : lanes[rank]) {
      const int colour = colours.emplace(stay.node, colours.size()).first->second;
      html += std::format(
          R"(<b class="{}" style="left:{:.2f}%;width:{:.2f}%;background-color:{}" title="{}"><bdi>{}</bdi></b>)",
          stay.working ? "working" : "forming", percent(stay.start),
          percent(stay.end) - percent(stay.start), ColourOf(colour), EscapeHtml(stay.node),
          stay.working ? EscapeHtml(stay.node) : "");
    }
    html += "</div>";
  }
  html += R"(<span></span><div class="marks">)";
  double last_checkpoint = -1;
  for (const v1::Event& event : events) {
    const double at = percent(event.time());
    if (event.kind() == "checkpoint" && at - last_checkpoint >= 0.5) {
      last_checkpoint = at;
    } else if (event.kind() != "failure" && event.kind() != "recovered") {
      continue;
    }
    html += std::format(R"(<i class="{}" style="left:{:.2f}%" title="{}"></i>)", event.kind(), at,
                        EscapeHtml(event.message()));
  }
  return html +
         std::format(
             R"(</div><span></span><p><span>start</span><span class="key"><i class="failure"></i>failure <i class="recovered"></i>recovered <i class="checkpoint"></i>checkpoint <i class="forming"></i>starting</span><span>{}</span></p></div></div>)",
             FormatDuration(std::chrono::milliseconds(end - start)));
}

}  // namespace muster
