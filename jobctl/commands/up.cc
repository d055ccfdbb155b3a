#include <iostream>

#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/local_cluster.h"

namespace muster {
namespace {

// A link follows the cluster through restarts. Another cluster's credentials are never replaced.
void LinkConfig(const fs::path& config, const fs::path& target) {
  if (!fs::exists(config)) {
    MakeFolder(FolderOf(config));
    fs::remove(config);  // A link to a cluster that has been deleted.
    fs::create_symlink(target, config);
  }
  if (fs::equivalent(config, target)) return;
  std::cerr << std::format(
      "{} names another cluster, and was left alone. To use this one:\n  export JOBCTL_CONFIG={}\n",
      config.string(), target.string());
}

}  // namespace

void AddUp(CLI::App& app, Arguments& arguments) {
  const auto workers = std::make_shared<std::optional<int>>();
  Command command(app, arguments, "up", "Start a cluster on this machine");
  command->add_option("--workers", *workers, "How many. Default: as last time, or 1")
      ->check(CLI::Range(0, 64));
  const auto price = std::make_shared<std::optional<double>>();
  command
      ->add_option("--price", *price,
                   "Of each worker for an hour, for `report`. Default: as last time")
      ->check(CLI::Range(0.0, 1e6));
  command.TakesStateFolder().Runs([workers, price](const Arguments& given) {
    const LocalCluster cluster(given.state_folder);
    const int count = workers->value_or(cluster.UsualWorkers());
    if (const std::optional<double> hourly = *price) cluster.SetPrice(*hourly);
    cluster.Up(count);
    std::cerr << std::format("a coordinator and {} are up; state and logs are in {}\n",
                             Count(count, "worker"), cluster.folder().string());
    LinkConfig(ConfigPath(given.config), cluster.ClientConfig());
  });
}

}  // namespace muster
