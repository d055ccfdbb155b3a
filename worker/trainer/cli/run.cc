#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/hub/hub.h"
#include "common/job/layout_keys.h"
#include "common/job/local_inputs.h"
#include "common/os/contents.h"
#include "common/os/process.h"
#include "common/records/records.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/cli/planning.h"
#include "worker/trainer/host/folder_host.h"
#include "worker/trainer/loop/train.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

struct RunOptions {
  std::string job;
  std::string output;
  std::vector<std::string> overrides;
  int threads = 0;
};

// What a coordinator would keep of the job, beside its settings.
v1::Job RecordOf(const LocalJob& job, const std::string& model_commit, int threads) {
  v1::Job record;
  v1::JobInputs& inputs = *record.mutable_inputs();
  const auto describe = [](const std::vector<NamedPath>& paths, FileList& files) {
    for (const NamedPath& path : paths) *files.Add() = MakeFile(path, DescribeFile(path.path));
  };
  describe(job.model, *inputs.mutable_model());
  for (const Part part : kParts) describe(job.data[part], FilesOf(inputs, part));
  inputs.set_model_commit(model_commit);
  (*record.add_platforms() = OwnPlatform()).set_threads(threads);
  return record;
}

int DefaultThreads(const Launcher& launcher) {
  const int64_t given = ParseCount(GetEnv("OMP_NUM_THREADS").value_or("")).value_or(0);
  return std::clamp(given > 0 ? static_cast<int>(given) : UsableCores() / launcher.local_ranks, 1,
                    1024);
}

void Run(const RunOptions& options) {
  const Launcher launcher = Launcher::FromEnvironment();
  const int gpus = CountGpus();
  const int threads = options.threads > 0 ? options.threads : DefaultThreads(launcher);
  const at::Device device = PrepareDevice(gpus > 0 ? launcher.local_rank % gpus : -1, threads);
  JobFile file = LoadJobFile(options.job, options.overrides);
  if (file.settings.IsCommand())
    FailInvalid("{}: a command needs a cluster; `jobctl up` starts one here", file.Where("kind"));
  LocalInputs inputs = FindLocalInputs(file);
  const std::string model_commit = FetchMissingInputs(file.settings, inputs);
  OutputFolder folder(options.output);
  if (const auto rules = folder.RecordedRules(); rules && !file.origins.contains("data.rules"))
    file.Change([&](v1::JobSpec& spec) { spec.mutable_data()->set_rules(*rules); });
  LocalJob job{file.settings, inputs.model, inputs.data,
               UserCacheStore(fs::path(options.output) / ".data")};
  job.score_tokenizer = inputs.score_tokenizer;
  job.most_ranks = launcher.ranks;
  job.model_commit = model_commit;
  if (model_commit.empty())
    job.model_folder = fs::absolute(inputs.model.at(0).path.parent_path()).lexically_normal();
  v1::Job description = RecordOf(job, model_commit, threads);
  *description.mutable_spec() = file.spec;
  description.mutable_inputs()->set_model_license(inputs.model_license);
  folder.RequireSameJob(description);
  if (!fs::exists(folder.ResultPath())) {
    if (job.settings.resources.min_ranks > launcher.ranks) {
      spdlog::info("running {}: here the launcher sets the number, not resources.ranks",
                   Count(launcher.ranks, "rank"));
    }
    job.checkpoint = folder.LatestCheckpoint();
    if (job.settings.picks_layout || (!file.NamesLayout() && launcher.ranks > 1)) {
      const std::optional<Parallelism> recorded = folder.LayoutUsedBy(launcher.ranks);
      job.settings.layout = recorded                    ? *recorded
                            : job.settings.picks_layout ? PickLayout(job, launcher, device)
                                                        : DefaultLayout(job, launcher);
      SetLayout(*description.mutable_spec(), job.settings.layout);
    }
    RequireWholeReplicas(job.settings.layout, launcher.ranks, "the launcher started");
    if (launcher.rank == 0)
      folder.Begin(
          description,
          ReadJsonObject({"config.json", FindNamed(job.model, "config.json").value_or("")}),
          job.checkpoint ? job.checkpoint->manifest.loop().step() : 0);
    FolderHost host(folder, launcher, job.settings.checkpoint.keep);
    Train(job, device, host);
  }
  if (launcher.rank != 0) return;
  if (job.settings.Trains()) {
    spdlog::info("finished; the model is in {}", folder.ModelPath().string());
  } else {
    spdlog::info("finished; the predictions are in {}",
                 (fs::path(options.output) / kPredictionsFile).string());
  }
  std::cout << ReadFile(folder.ResultPath());
}

}  // namespace

void AddRunCommand(CLI::App& app) {
  const auto options = std::make_shared<RunOptions>();
  CLI::App* command =
      app.add_subcommand("run", "Run a job with no cluster: alone, or under torchrun or srun");
  command->add_option("job", options->job, "The job file")->required();
  command
      ->add_option("--output", options->output, "The folder for the results; a run resumes from it")
      ->required();
  command->add_option("--set", options->overrides, "Override a key of the job file")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command
      ->add_option("--threads", options->threads,
                   "CPU threads (default: OMP_NUM_THREADS, or the cores)")
      ->check(CLI::Range(1, 1024));
  command->callback([options] { Run(*options); });
}

}  // namespace muster
