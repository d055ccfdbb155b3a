#include <cmath>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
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
               {"recovers_live", estimate.recovers_live}});
  return json;
}

Json PlanToJson(const PlannedJob& job, const Hardware& hardware, const LayoutPlan& plan) {
  Json layouts = Json::array();
  for (const Estimate& each : plan.layouts) layouts.push_back(EstimateToJson(each, hardware));
  return {{"parameters", std::llround(CountParameters(job.model))},
          {"lengths", job.workload.measured ? "measured" : "limits"},
          {"hardware",
           {{"ranks", hardware.ranks},
            {"device", hardware.gpu ? "gpu" : "cpu"},
            {"memory_bytes", std::llround(hardware.memory)},
            {"network_bytes_per_second", hardware.network},
            {"flops", hardware.speed}}},
          {"layouts", layouts},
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
    rows.push_back({picked                  ? "pick"
                    : each.FitsIn(hardware) ? ""
                                            : "too big",
                    DescribeLayout(each.layout) + (own ? " (the job's)" : ""),
                    size(each.memory_bytes), size(each.host_bytes), size(each.wire_bytes),
                    FormatStep(each), each.recovers_live ? "memory" : "a checkpoint"});
  }
  return facts + (rows.size() > 1 ? "\n" + FormatTable(rows) : "") +
         "\nEvery figure is a prediction, for one rank." +
         (hidden > 0 ? std::format(" --all also shows the {} too big.", hidden) : "") + "\n" +
         (plan.pick ? plan.reason + "\n" : "");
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
  command->add_flag("--all", options->all, "Also show the layouts that don't fit");
  command.TakesOverrides().TakesFormat().Runs(
      [options](const Arguments& given) { PlanJob(*options, given); });
}

}  // namespace muster
