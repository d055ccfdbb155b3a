#include "jobctl/drill.h"

#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/hub/hub.h"
#include "jobctl/command.h"
#include "jobctl/follow.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"
#include "jobctl/planning.h"
#include "jobctl/submission.h"

namespace muster {
namespace {

struct DrillOptions {
  std::string file;
  int faults = 4;
  uint64_t seed = 1;
};

// Its processes end with jobctl, however that ends.
class ThrowawayCluster {
 public:
  explicit ThrowawayCluster(const std::string& parent)
      : cluster_((parent.empty() ? LocalCluster("").folder() : fs::path(parent)) /
                     ("drill-" + RandomHex(4)),
                 /*outlives_us=*/false) {}
  ThrowawayCluster(const ThrowawayCluster&) = delete;
  ThrowawayCluster& operator=(const ThrowawayCluster&) = delete;
  ~ThrowawayCluster() { cluster_.Destroy(); }

  const LocalCluster& get() const { return cluster_; }

 private:
  LocalCluster cluster_;
};

double SecondsOf(const v1::Job& job) {
  return static_cast<double>(job.end_time() - job.start_time()) / 1000;
}

// Returns whether the weights are as promised.
bool PrintDrill(const std::string& format, const std::vector<FaultCost>& costs,
                const v1::Job& clean, const v1::Job& harmed) {
  const auto number = [](std::optional<double> value) { return value ? Json(*value) : Json(); };
  const auto cell = [](std::optional<double> value) {
    return value ? std::format("{:.2f}s", *value) : "-";
  };
  Json faults = Json::array();
  Table table = {{"STEP", "FAULT", "DETECT", "REGROUP", "RESTORE", "REDO", "STEPS REDONE"}};
  for (const FaultCost& cost : costs) {
    faults.push_back({{"step", cost.step},
                      {"fault", cost.fault},
                      {"detect_seconds", number(cost.detect)},
                      {"regroup_seconds", number(cost.regroup)},
                      {"restore_seconds", number(cost.restore)},
                      {"redo_seconds", number(cost.redo)},
                      {"steps_redone", cost.steps_redone}});
    table.push_back({std::to_string(cost.step), cost.fault, cell(cost.detect), cell(cost.regroup),
                     cell(cost.restore), cell(cost.redo), std::to_string(cost.steps_redone)});
  }
  const auto run = [&](const v1::Job& job) {
    return Json{{"seconds", SecondsOf(job)},
                {"useful_share", number(UsefulShare(job))},
                {"weights_sha256", job.result().weights_sha256()}};
  };
  const bool match = clean.result().weights_sha256() == harmed.result().weights_sha256();
  const auto& ranks = clean.spec().resources().ranks();
  const bool elastic = ranks.min() != ranks.max();
  Print(format,
        {{"faults", faults},
         {"clean", run(clean)},
         {"with_faults", run(harmed)},
         {"weights_match", match}},
        table);
  if (format == "table") {
    const auto row = [](const char* name, const v1::Job& job) {
      return std::vector<std::string>{name, FormatDuration(Seconds(SecondsOf(job))),
                                      std::format("{:.0f}%", UsefulShare(job).value_or(0) * 100),
                                      job.result().weights_sha256().substr(0, 16)};
    };
    std::cout << '\n'
              << FormatTable({{"RUN", "TIME", "USEFUL", "WEIGHTS"},
                              row("clean", clean),
                              row("with faults", harmed)})
              << '\n'
              << (match     ? "the weights match\n"
                  : elastic ? "the weights differ, as they may when the number of ranks changes\n"
                            : "THE WEIGHTS DIFFER\n");
  }
  return match || elastic;
}

void Drill(const DrillOptions& options, const Arguments& given) {
  JobFile job = LoadJobFile(options.file, given.overrides);
  LocalInputs local = FindLocalInputs(job);
  AddAdapterBase(job.settings.model, local);
  const auto workers = static_cast<int>(job.settings.resources.max_ranks);
  if (workers > 64) FailInvalid("a drill runs at most 64 ranks; pass --set resources.ranks=2");
  if (!job.settings.Trains() || job.settings.model.from_job)
    FailInvalid("a drill needs a training job whose model is a folder or a Hub name");
  job.Change([&](v1::JobSpec& spec) {
    spec.mutable_recovery()->set_max_restarts(int64_t{2} * options.faults);
  });
  const ThrowawayCluster cluster(given.state_folder);
  cluster.get().Up(workers);
  const Client client(cluster.get().ClientConfig());
  const v1::NodeList nodes = client.Nodes();
  if (nodes.nodes(0).platform().device_kind() !=
      nodes.nodes(workers - 1).platform().device_kind()) {
    FailInvalid(
        "this machine has fewer GPUs than the job has ranks; lower them with --set "
        "resources.ranks=N");
  }

  const std::string plan =
      SettleLayout([&] { return Client(cluster.get().ClientConfig()); }, job, local);
  if (!plan.empty()) std::cerr << plan << '\n';

  std::cerr << std::format("a clean run, on {} in {}\n", Count(workers, "worker"),
                           cluster.get().folder().string());
  const int64_t clean = SubmitJob(client, job.spec, local).id();
  AwaitJob(client, clean, std::nullopt, /*follow=*/false);
  std::cerr << std::format("the same with {}, from seed {}\n", Count(options.faults, "fault"),
                           options.seed);
  const int64_t harmed = SubmitJob(client, job.spec, local).id();
  const std::vector<FaultCost> costs =
      RunWithFaults(cluster.get(), client, harmed, options.faults, options.seed);
  AwaitJob(client, harmed, std::nullopt, /*follow=*/false);
  if (std::ssize(costs) < options.faults) {
    std::cerr << std::format("the job ended after {}; give it more steps\n",
                             Count(std::ssize(costs), "fault"));
  }
  if (!PrintDrill(given.format, costs, client.Job(clean), client.Job(harmed)))
    throw CLI::RuntimeError(1);
}

}  // namespace

void AddDrill(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<DrillOptions>();
  Command command(app, arguments, "drill",
                  "Run a job clean, then under faults, on a local cluster of its own");
  command->add_option("file", options->file, "The job file")->required()->type_name("FILE");
  command->add_option("--faults", options->faults, "How many")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command->add_option("--seed", options->seed, "Picks the faults and their victims")
      ->capture_default_str();
  command.TakesOverrides().TakesFormat().TakesStateFolder().Runs(
      [options](const Arguments& given) { Drill(*options, given); });
}

}  // namespace muster
