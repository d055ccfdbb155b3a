#include <cmath>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/layout_keys.h"
#include "jobctl/command.h"
#include "jobctl/output.h"
#include "jobctl/planning.h"

namespace muster {
namespace {

struct PlanOptions {
  std::string file;
  int ranks = 0;
  std::string memory;
  std::string network;
  std::string speed;
  std::string device;
  std::optional<double> price;
  bool all = false;
};

// Leaves `value` as it is if the flag wasn't given.
void ReadFlag(const char* flag, const std::string& text, const auto& parse, const char* example,
              double& value) {
  if (text.empty()) return;
  const auto parsed = parse(text);
  if (!parsed || *parsed < 1000)
    FailInvalid("{} must be an amount with its unit, such as {}; got {}", flag, example,
                Quoted(text));
  value = static_cast<double>(*parsed);
}

// --memory describes a cluster. The other flags amend that one, or the real one.
Hardware HardwareToPlanFor(const PlanOptions& options, const ResourceSettings& resources,
                           const Arguments& given) {
  Hardware hardware{.ranks = static_cast<int>(resources.min_ranks)};
  try {
    if (options.memory.empty()) hardware = StudyCluster(given.Connect(), resources);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnreachable) throw;
    Fail(error.kind(), "{}. To plan with no cluster, describe one, as with --memory 12GB",
         error.what());
  }
  if (!options.device.empty() && hardware.gpu != (options.device == "gpu")) {
    hardware.gpu = !hardware.gpu;
    hardware.speed = hardware.gpu ? kAssumedGpuSpeed : kAssumedThreadSpeed;
  }
  ReadFlag("--memory", options.memory, ParseBytes, "12GB", hardware.memory);
  ReadFlag("--network", options.network, ParseLinkRate, "10Gbit", hardware.network);
  ReadFlag("--speed", options.speed, ParseSpeed, "5TFLOPS", hardware.speed);
  hardware.price = options.price.value_or(hardware.price);
  return hardware;
}

Json EstimateToJson(const Estimate& estimate, const Hardware& hardware) {
  Json json = LayoutToJson(estimate.layout);
  json.update({{"data", hardware.ranks / estimate.layout.replica_size()},
               {"fits", estimate.FitsIn(hardware)},
               {"memory_bytes", std::llround(estimate.memory_bytes)},
               {"host_memory_bytes", std::llround(estimate.host_bytes)},
               {"wire_bytes", std::llround(estimate.wire_bytes)},
               {"step_seconds", estimate.step_seconds},
               {"recovers_live", estimate.recovers_live},
               {"snapshot_bytes", std::llround(estimate.snapshot_bytes)},
               {"redo_seconds", estimate.redo_seconds}});
  return json;
}

// The whole job's steps on one number of ranks.
struct WholeJob {
  Hardware hardware;
  Estimate pick;
  double seconds = 0;  // 0 if the number of steps is unknown.

  double Cost() const { return seconds / 3600 * hardware.ranks * hardware.price; }
};

std::vector<WholeJob> ByRanks(const PlannedJob& job, Hardware hardware) {
  std::vector<WholeJob> all;
  for (const auto& [ranks, pick] : PickForFewerRanks(job, hardware)) {
    hardware.ranks = ranks;
    all.push_back(
        {hardware, pick, pick.step_seconds * static_cast<double>(job.workload.total_steps)});
  }
  return all;
}

std::string FormatByRanks(const PlannedJob& job, const Hardware& hardware) {
  if (!job.settings.Trains()) return "";
  Table rows = {{"RANKS", "PICK", "STEP", "TRAINING", "COST"}};
  for (const WholeJob& each : ByRanks(job, hardware)) {
    rows.push_back({std::to_string(each.hardware.ranks), DescribeLayout(each.pick.layout),
                    FormatStep(each.pick),
                    each.seconds > 0 ? FormatDuration(Seconds(each.seconds)) : "-",
                    each.Cost() > 0 ? std::format("{:.2f}", each.Cost()) : "-"});
  }
  if (rows.size() == 1) return "";
  return "\n" + FormatTable(rows) + "\n" +
         (job.workload.total_steps == 0 ? "The number of steps is unknown, since the data wasn't "
                                          "read; try --set train.steps=N.\n"
          : hardware.price == 0 ? "For the cost, give a rank's price for an hour with --price.\n"
                                : "");
}

Json PlanToJson(const PlannedJob& job, const Hardware& hardware, const LayoutPlan& plan) {
  Json layouts = Json::array();
  for (const Estimate& each : plan.layouts) layouts.push_back(EstimateToJson(each, hardware));
  Json by_ranks = Json::array();
  for (const WholeJob& each : ByRanks(job, hardware)) {
    by_ranks.push_back({{"ranks", each.hardware.ranks},
                        {"pick", EstimateToJson(each.pick, each.hardware)},
                        {"train_seconds", each.seconds > 0 ? Json(each.seconds) : Json()},
                        {"cost", each.Cost() > 0 ? Json(each.Cost()) : Json()}});
  }
  return {{"parameters", std::llround(CountParameters(job.model))},
          {"lengths", job.workload.measured ? "measured" : "limits"},
          {"hardware",
           {{"ranks", hardware.ranks},
            {"device", hardware.gpu ? "gpu" : "cpu"},
            {"memory_bytes", std::llround(hardware.memory)},
            {"network_bytes_per_second", hardware.network},
            {"flops", hardware.speed}}},
          {"layouts", layouts},
          {"by_ranks", by_ranks},
          {"pick", plan.pick ? EstimateToJson(*plan.pick, hardware) : Json()},
          {"reason", plan.reason}};
}

std::string FormatPlan(const PlannedJob& job, const Hardware& hardware, const LayoutPlan& plan,
                       bool all) {
  const auto size = [](double bytes) { return FormatBytes(std::llround(bytes)); };
  const std::string facts = FormatTable(
      {{"model", std::format("{:.1f}M parameters", CountParameters(job.model) / 1e6)},
       {"examples", job.workload.measured ? "as long as those of the first steps"
                                          : "not read, so taken to be as long as the job allows"},
       {"ranks",
        std::format("{}, each with {} and {:g} GFLOP/s, over {}",
                    Count(hardware.ranks, hardware.gpu ? "GPU" : "CPU slot"), size(hardware.memory),
                    hardware.speed / 1e9, FormatLinkRate(hardware.network))}});
  Table rows = {{"", "PARALLEL", "MEMORY", "HOST MEMORY", "SENT", "STEP", "RECOVERS FROM"}};
  int64_t hidden = 0;
  for (const Estimate& each : plan.layouts) {
    const bool own = !job.settings.picks_layout && each.layout == job.settings.layout;
    const bool picked = plan.pick && plan.pick->layout == each.layout;
    if (!each.FitsIn(hardware) && !all && !own) {
      ++hidden;
      continue;
    }
    rows.push_back(
        {picked                  ? "pick"
         : each.FitsIn(hardware) ? ""
                                 : "too big",
         DescribeLayout(each.layout) + (own ? " (the job's)" : ""), size(each.memory_bytes),
         size(each.host_bytes), size(each.wire_bytes), FormatStep(each),
         each.redo_seconds > 0 ? std::format("a snapshot ({} more)", size(each.snapshot_bytes))
         : each.recovers_live  ? "a replica"
                               : "a checkpoint"});
  }
  return facts + (rows.size() > 1 ? "\n" + FormatTable(rows) : "") +
         "\nEvery figure is a prediction, for one rank." +
         (hidden > 0 ? std::format(" --all also shows the {} too big.", hidden) : "") + "\n" +
         (plan.pick ? plan.reason + "\n" : "") + FormatByRanks(job, hardware);
}

void PlanJob(const PlanOptions& options, const Arguments& given) {
  std::vector<std::string> overrides = given.overrides;
  if (options.ranks > 0) overrides.push_back(std::format("resources.ranks={}", options.ranks));
  const JobFile file = LoadJobFile(options.file, overrides);
  if (file.settings.IsCommand())
    FailInvalid("{}: a command has no model to plan for; submit it as it is", file.Where("kind"));
  const Hardware hardware = HardwareToPlanFor(options, file.settings.resources, given);
  const PlannedJob job = StudyJob(file, [&] { return given.Connect(); });
  const LayoutPlan plan = MakePlan(job, hardware);
  if (given.format == "table") {
    std::cout << FormatPlan(job, hardware, plan, options.all);
  } else {
    Print(given.format, PlanToJson(job, hardware, plan), {});
  }
  std::cout.flush();
  if (!plan.pick) Fail(ErrorKind::kRefused, "{}", plan.reason);
}

}  // namespace

void AddPlan(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<PlanOptions>();
  Command command(app, arguments, "plan",
                  "Predict a job's memory, traffic and speed in each layout, and pick one");
  command->add_option("file", options->file, "The job file")->required()->type_name("FILE");
  command->add_option("--ranks", options->ranks, "In place of resources.ranks")
      ->check(CLI::Range(1, 1024));
  command
      ->add_option("--memory", options->memory,
                   "Each rank's, such as 12GB; then no cluster is asked")
      ->type_name("SIZE");
  command->add_option("--network", options->network, "Such as 10Gbit, the default")
      ->type_name("RATE");
  command
      ->add_option("--speed", options->speed,
                   "Of a rank's matrix products. A GPU's default: 5TFLOPS")
      ->type_name("RATE");
  command->add_option("--device", options->device, "With --memory, the default is gpu")
      ->check(CLI::IsMember({"gpu", "cpu"}));
  command
      ->add_option("--price", options->price, "Of a rank for an hour, in place of the workers' own")
      ->check(CLI::Range(0.0, 1e9));
  command->add_flag("--all", options->all, "Also show the layouts that don't fit");
  command.TakesOverrides().TakesFormat().Runs(
      [options](const Arguments& given) { PlanJob(*options, given); });
}

}  // namespace muster
