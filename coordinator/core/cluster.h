#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/core/state.h"

namespace muster::core {

// The cluster as a state machine. It does no I/O and reads no clock: the same inputs at the same
// times give the same effects. For one thread at a time.
class Cluster {
 public:
  Cluster(const StoredState& stored, Time now, const Settings& settings = {});

  // Throws an Error, with nothing changed, if the input is refused.
  Effects Apply(const Input& input, Time now, const Actor& by = {});

  bool Has(int64_t id) const { return state_.jobs.contains(id); }
  // Throws kNotFound.
  const v1::Job& Job(int64_t id) const;
  std::vector<v1::Job> JobsAfter(int64_t id, size_t limit) const;
  std::vector<v1::Node> Nodes() const;
  std::vector<v1::Owner> Owners() const;
  // With only the name, if they have had neither limits nor jobs.
  v1::Owner Owner(const std::string& name) const;
  // The active jobs, in the order in which they were last offered slots.
  const std::vector<int64_t>& Queue() const { return state_.queue; }
  std::vector<v1::Job> JobsAwaitingHub() const;
  // Newest first. `visit` returns false to stop.
  void VisitJobs(const std::function<bool(const v1::Job&)>& visit) const;
  // Whether some job needs the blob.
  bool Uses(const std::string& sha256) const { return state_.index.Uses(sha256); }

 private:
  State state_;
};

}  // namespace muster::core
