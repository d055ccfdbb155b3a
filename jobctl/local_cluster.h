#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/os/files.h"

namespace muster {

// A coordinator and workers on this machine, as background processes. Each has a state folder, a
// log and a pid file under one folder.
class LocalCluster {
 public:
  static constexpr const char* kCoordinator = "coordinator";

  // An empty `folder` is the user's own. Unless it `outlives_us`, its processes are our children.
  explicit LocalCluster(const std::string& folder, bool outlives_us = true);

  const fs::path& folder() const { return folder_; }
  fs::path ClientConfig() const { return folder_ / "coordinator" / "client.yaml"; }
  // As many as it last had, or 1.
  int UsualWorkers() const;

  // Of each worker, for an hour. A change stops the workers, which lets their jobs save.
  void SetPrice(double price) const;
  // Starts whatever isn't running, and returns once all the workers have joined.
  void Up(int workers) const;
  // Stops the workers, which lets their jobs save, then the coordinator. Returns how many ran.
  int Down() const;

  // These two are for a cluster that doesn't outlive us.
  void KillAndRestart(const std::string& name) const;
  // Kills everything, and removes the folder.
  void Destroy() const;

 private:
  std::optional<pid_t> RunningPid(const std::string& name) const;
  void Start(const std::string& name, const std::string& program,
             std::vector<std::string> arguments) const;
  // Returns the workers' names, without waiting for them to join.
  std::vector<std::string> StartAll(int workers) const;
  void AwaitReady(const std::vector<std::string>& workers) const;
  int Stop(const std::vector<std::string>& names) const;
  std::vector<std::string> WorkersFrom(int first) const;

  void Kill(const std::string& name) const;

  fs::path folder_;
  bool outlives_us_;
};

}  // namespace muster
