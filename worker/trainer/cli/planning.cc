#include "worker/trainer/cli/planning.h"

#include <ATen/Parallel.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/hub/hub.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
#include "common/os/process.h"
#include "common/plan/planner.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/setup/model_setup.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {
namespace {

// Reads the model's config and tokenizer, and the data, which is then in the cache.
PlannedJob StudyLocalJob(const LocalJob& job) {
  std::vector<NamedPath> without_weights = job.model;
  std::erase_if(without_weights, [](const NamedPath& file) { return IsWeightsFile(file.name); });
  Pretrained pretrained(without_weights);
  const std::unique_ptr<Tokenizer> tokenizer = PrepareTokenizer(job, pretrained);
  const Dataset dataset =
      LoadDataset(job.settings.data, job.data, DataCache(job.cache),
                  {tokenizer.get(), at::get_num_threads(), pretrained.spec().text});
  StepPlan plan(dataset, job.settings.data, job.settings.train);
  return PlannedJob::Of(job.settings, pretrained.Config(),
                        MeasureWorkload(job.settings, dataset, plan, /*count_job_rows=*/true));
}

// `resolved` holds the job with its overrides, and `original` is the file that paths are beside.
void PrintLengths(const fs::path& resolved, const fs::path& original) {
  at::set_num_threads(UsableCores());
  JobFile file = ParseJob(ReadFile(resolved), original);
  file.origins.clear();
  file.settings.model.random_init = true;  // So that no weights are fetched.
  LocalInputs inputs = FindLocalInputs(file);
  FetchMissingInputs(file.settings, inputs);
  const BlobStore cache =
      UserCacheStore(fs::temp_directory_path() / std::format("muster-{}", getuid()));
  std::cout << StudyLocalJob({file.settings, inputs.model, inputs.data, cache}).workload.ToJson();
}

}  // namespace

Parallelism PickLayout(const LocalJob& job, const Launcher& launcher, at::Device device) {
  PlannedJob planned = StudyLocalJob(job);
  planned.settings.resources = {};
  Hardware hardware = OwnHardware(device, launcher.ranks);
  if (device.is_cpu()) hardware.memory /= launcher.local_ranks;
  // Kept open, since a peer may still be reading when this rank is done.
  static Group group({.rank = launcher.rank,
                      .size = launcher.ranks,
                      .device = device,
                      .rendezvous = launcher.store,
                      .name = "plan"});
  bool local = true;
  for (const auto& row :
       group.AllGather({hardware.memory, hardware.speed, 1.0 * launcher.local_ranks})) {
    hardware.memory = std::min(hardware.memory, row[0]);
    hardware.speed = std::min(hardware.speed, row[1]);
    local &= row[2] == launcher.ranks;
  }
  if (local) hardware.network = kLocalNetwork;
  const LayoutPlan plan = MakePlan(planned, hardware);
  if (!plan.pick) FailInvalid("{}", plan.reason);
  if (launcher.rank == 0) spdlog::info("{}", plan.reason);
  return plan.pick->layout;
}

Parallelism DefaultLayout(const LocalJob& job, const Launcher& launcher) {
  const Json config =
      ReadJsonObject({"config.json", FindNamed(job.model, "config.json").value_or("")});
  const std::string why = WhyShardVocabulary(job.settings, config, launcher.ranks);
  if (why.empty()) return {};
  if (launcher.rank == 0) spdlog::info("{}", why);
  return {Sharding::kVocabulary};
}

void AddLengthsCommand(CLI::App& app) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  CLI::App* command =
      app.add_subcommand("lengths", "Sample a job's steps for `jobctl plan`")->group("");
  command->add_option("files", *paths)->required()->expected(2);
  command->callback([paths] { PrintLengths(paths->at(0), paths->at(1)); });
}

}  // namespace muster
