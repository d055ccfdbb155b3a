#include "jobctl/diagnosis.h"

#include <algorithm>
#include <map>
#include <set>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/cli/program.h"

namespace muster {
namespace {

using enum Finding::Level;

constexpr uint64_t kLowDisk = 15'000'000'000;  // mT5-small's three checkpoints, and one on its way.
constexpr double kSlowLink = 100e6;            // Bytes a second: under what 1 Gbit/s gives.

class Doctor {
 public:
  explicit Doctor(const Examination& examination) : examination_(examination) {
    std::ranges::copy_if(examination.nodes, std::back_inserter(present_),
                         [](const v1::Node& node) { return node.state() != v1::LOST; });
  }

  std::vector<Finding> Run() {
    Perform("nodes", &Doctor::Nodes);
    Perform("versions", &Doctor::Versions);
    Perform("drivers", &Doctor::Drivers);
    Perform("clocks", &Doctor::Clocks);
    Perform("disks", &Doctor::Disks);
    Perform("storage", &Doctor::Storage);
    Perform("network", &Doctor::Network);
    Perform("mirrors", &Doctor::Mirrors);
    return findings_;
  }

 private:
  // A check returns what to say if it finds nothing wrong; empty if it doesn't apply.
  void Perform(const std::string& name, std::string (Doctor::*check)()) {
    const size_t before = findings_.size();
    const std::string all_well = (this->*check)();
    if (findings_.size() == before && !all_well.empty()) Say(kOk, all_well);
    for (Finding& finding : std::span(findings_).subspan(before)) finding.check = name;
  }

  void Say(Finding::Level level, const std::string& message) {
    findings_.push_back({"", level, message});
  }

  // "a, b: 580; c: 535", if they differ.
  std::string Differences(const std::function<std::string(const v1::Node&)>& value_of) const {
    std::map<std::string, std::vector<std::string>> groups;
    for (const v1::Node& node : present_) {
      if (const std::string value = value_of(node); !value.empty() && groups[value].size() < 5)
        groups[value].push_back(node.name());
    }
    std::vector<std::string> parts;
    parts.reserve(groups.size());
    for (const auto& [value, names] : groups)
      parts.push_back(std::format("{}: {}", Join(names), value));
    return parts.size() > 1 ? Join(parts, "; ") : "";
  }

  std::string Nodes() {
    if (examination_.nodes.empty())
      Say(kProblem, "no worker has joined; start one with `muster-worker --join join.yaml`");
    for (const v1::Node& node : examination_.nodes) {
      if (node.state() == v1::LOST && node.drained()) continue;  // Retired.
      if (node.state() == v1::LOST) {
        Say(kProblem, std::format("{} {}; check `systemctl status muster-worker` there, or `jobctl "
                                  "drain` it if it is gone for good",
                                  node.name(), node.reason()));
      } else if (node.state() != v1::READY) {
        Say(node.state() == v1::DRAINED ? kWarning : kProblem,
            std::format("{}: {}", node.name(), node.reason()));
      }
    }
    return Count(std::ssize(present_), "node") + " ready";
  }

  std::string Versions() {
    const std::string& version = examination_.cluster.version();
    if (version != Version())
      Say(kWarning, std::format("jobctl is {} and the coordinator {}; upgrade the older", Version(),
                                version));
    for (const v1::Node& node : present_) {
      if (node.version() != version)
        Say(kWarning, std::format("{} is {} and the coordinator {}; upgrade the older", node.name(),
                                  node.version(), version));
    }
    const std::string builds = Differences([](const v1::Node& node) {
      return node.platform().build() + " for " + node.platform().device_kind();
    });
    if (!builds.empty())
      Say(kWarning,
          std::format("no job can span different builds ({}); install one package on them all",
                      builds));
    return "everything is Muster " + version;
  }

  std::string Drivers() {
    std::string driver;
    for (const v1::Node& node : present_) {
      const v1::Health& health = node.health();
      const bool cuda = node.platform().device_kind() == "cuda";
      if (cuda) driver = health.driver();
      if (cuda && health.driver().empty())
        Say(kWarning, node.name() +
                          " can't load NVML, so a failing GPU would go unseen; install the "
                          "driver's utilities");
      if (!cuda && !health.driver().empty())
        Say(kWarning, std::format("{} has NVIDIA's driver {} but offers only CPUs; it needs a "
                                  "build for CUDA and a driver of 525 or later",
                                  node.name(), health.driver()));
      for (const v1::Gpu& gpu : health.gpus()) {
        if (gpu.celsius() >= 85)
          Say(kWarning,
              std::format("a GPU of {} is at {} °C, and will slow down; check its cooling",
                          node.name(), gpu.celsius()));
      }
    }
    if (const std::string drivers =
            Differences([](const v1::Node& node) { return node.health().driver(); });
        !drivers.empty())
      Say(kWarning,
          std::format("the drivers differ ({}); install the same one everywhere", drivers));
    return present_.empty() ? "" : driver.empty() ? "no node has a GPU" : "NVIDIA " + driver;
  }

  std::string Clocks() {
    for (const v1::Node& node : present_) {
      const Seconds offset = std::chrono::milliseconds(std::abs(node.clock_offset()));
      if (offset > Seconds(2))
        Say(kWarning, std::format("{} is {} {} the coordinator, so its logs' times mislead; run "
                                  "`timedatectl set-ntp true` on both",
                                  node.name(), FormatDuration(offset),
                                  node.clock_offset() > 0 ? "ahead of" : "behind"));
    }
    return present_.empty() ? "" : "all within 2s of the coordinator's";
  }

  std::string Disks() {
    uint64_t least = examination_.cluster.free_disk_bytes();
    if (least < kLowDisk)
      Say(least < 1'000'000'000 ? kProblem : kWarning,
          std::format("the coordinator has {} free, and holds every checkpoint; make room, as with "
                      "`jobctl delete ID --checkpoints`",
                      FormatBytes(least)));
    for (const v1::Node& node : present_) {
      const uint64_t free = node.health().free_disk_bytes();
      least = std::min(least, free);
      if (free < kLowDisk)
        Say(kWarning, std::format("{} has {} free; make room, or move its --state-dir", node.name(),
                                  FormatBytes(free)));
    }
    return std::format("at least {} free on each", FormatBytes(least));
  }

  std::string Storage() {
    const v1::ClusterInfo& cluster = examination_.cluster;
    for (const std::string& file : cluster.lost_files())
      Say(kProblem, file +
                        " is missing or damaged, and no sound copy is within reach; start the "
                        "workers that are down, or `jobctl restore` a backup");
    if (cluster.repaired_blobs() > 0)
      Say(kWarning,
          std::format("the coordinator has had to repair {} since it started; check its disk",
                      Count(cluster.repaired_blobs(), "blob")));
    for (const std::string& path : cluster.newer_databases())
      Say(kWarning, std::format("{} has things that muster.db lacks, and keeps their blobs from "
                                "being removed; remove it once you are sure of muster.db, or put "
                                "it in that one's place, which sets aside what has happened since",
                                path));
    if (!cluster.webhook_error().empty())
      Say(kWarning, "the webhook's last call failed: " + cluster.webhook_error());
    if (!cluster.database_copy_error().empty())
      Say(kWarning, "the copy of the database is behind: " + cluster.database_copy_error());
    if (const v1::Unclaimed& unclaimed = cluster.unclaimed(); unclaimed.blobs() > 0) {
      // A coordinator that is killed may leave a few.
      Say(unclaimed.bytes() >= 1'000'000'000 ? kWarning : kOk,
          std::format(
              "no job names {} ({}); unless a newer database does, `jobctl clean` removes them",
              Count(unclaimed.blobs(), "blob"), FormatBytes(unclaimed.bytes())));
    }
    return "no damage has been found";
  }

  std::string Network() {
    std::vector<double> rates;
    for (const auto& [from, to, measurement] : examination_.links) {
      const double rate = measurement.bytes_per_second();
      if (!measurement.error().empty()) {
        Say(kProblem, std::format("{} to {}: {}. Ranks use any free port, so open the firewall "
                                  "between nodes, and check --advertise",
                                  from, to, measurement.error()));
        continue;
      }
      rates.push_back(rate);
      if (rate < kSlowLink)
        Say(kWarning,
            std::format("{} to {} carries {}, so a step of mT5-small would spend {} sending; check "
                        "the cable and --interface, or shard the vocabulary",
                        from, to, FormatLinkRate(rate),
                        FormatDuration(Seconds(0.69e9 / std::max(rate, 1.0)))));
    }
    if (rates.empty()) return "";
    const auto [slowest, fastest] = std::ranges::minmax(rates);
    return std::format("{} from {} to {}", Count(std::ssize(rates), "link"),
                       FormatLinkRate(slowest), FormatLinkRate(fastest));
  }

  std::string Mirrors() {
    int64_t mirrored = 0;
    int64_t oldest_check = examination_.cluster.time();
    for (const v1::Job& job : examination_.jobs) {
      mirrored += job.has_mirror() ? 1 : 0;
      if (!job.mirror().error().empty())
        Say(kProblem, std::format("job {}'s is behind: {}", job.id(), job.mirror().error()));
      if (job.mirror().repairs() > 0)
        Say(kWarning,
            std::format(
                "job {}'s was found missing or damaged {}, and repaired; check the disk of {}",
                job.id(), Count(job.mirror().repairs(), "time"), job.spec().checkpoint().mirror()));
      if (job.mirror().checked_time() > 0)
        oldest_check = std::min(oldest_check, job.mirror().checked_time());
    }
    const std::chrono::milliseconds age(examination_.cluster.time() - oldest_check);
    return mirrored == 0 ? ""
                         : std::format("{} mirrored, and checked by hash within the last {}",
                                       Count(mirrored, "job"), FormatDuration(age));
  }

  const Examination& examination_;
  std::vector<v1::Node> present_;
  std::vector<Finding> findings_;
};

}  // namespace

std::vector<Finding> Diagnose(const Examination& examination) { return Doctor(examination).Run(); }

}  // namespace muster
