#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "common/base/json.h"
#include "coordinator/server/engine.h"

namespace muster {

// The nodes' readings over time, in memory: every few seconds for an hour, and as means for a week.
// Thread-safe.
class NodeHistory {
 public:
  explicit NodeHistory(Engine& engine);

  // Of that node, or of all if the name is empty; in the form that charts.js describes.
  Json Charts(const std::string& node) const;

 private:
  struct Reading {
    int64_t time = 0;
    float value = 0;  // NaN while the node is lost.
  };
  struct Track {
    std::deque<Reading> older;
    std::deque<Reading> recent;

    void Add(Reading reading);
  };
  // A chart's place among the titles, a node, and a GPU or -1.
  using Key = std::tuple<size_t, std::string, int>;

  void Sample(const std::vector<v1::Node>& nodes);

  mutable std::mutex mutex_;  // Guards `tracks_`.
  std::map<Key, Track> tracks_;
  std::jthread thread_;
};

}  // namespace muster
