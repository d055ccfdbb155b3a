#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {
namespace {

Json HealthToJson(const v1::Health& health) {
  Json gpus = Json::array();
  for (const v1::Gpu& gpu : health.gpus()) {
    gpus.push_back(
        {{"name", gpu.name()},
         {"memory_bytes", gpu.memory_bytes()},
         {"free_memory_bytes", gpu.free_memory_bytes()},
         {"use_percent", gpu.has_use_percent() ? Json(gpu.use_percent()) : Json()},
         {"celsius", gpu.has_celsius() ? Json(gpu.celsius()) : Json()},
         {"corrected_errors", gpu.has_corrected_errors() ? Json(gpu.corrected_errors()) : Json()},
         {"uncorrected_errors",
          gpu.has_uncorrected_errors() ? Json(gpu.uncorrected_errors()) : Json()}});
  }
  return {{"cpu_percent", health.cpu_percent()},
          {"memory_bytes", health.memory_bytes()},
          {"free_memory_bytes", health.free_memory_bytes()},
          {"disk_bytes", health.disk_bytes()},
          {"free_disk_bytes", health.free_disk_bytes()},
          {"driver", health.driver().empty() ? Json() : Json(health.driver())},
          {"gpus", gpus}};
}

std::string Summarize(const v1::Node& node) {
  if (node.state() == v1::LOST) return "-";
  std::string text;
  for (const v1::Gpu& gpu : node.health().gpus())
    text += std::format("GPU {}% {}°C, ", gpu.use_percent(), gpu.celsius());
  return std::format("{}CPU {:.0f}%, {} of disk free", text, node.health().cpu_percent(),
                     FormatBytes(node.health().free_disk_bytes()));
}

}  // namespace

void AddNodes(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "nodes", "List the workers")
      .TakesFormat()
      .Runs([](const Arguments& given) {
        const v1::NodeList list = given.Connect().Nodes();
        Listing listing({"NAME", "STATE", "SLOTS USED", "LAST SEEN", "HARDWARE", "USE", "REASON"});
        for (const v1::Node& node : list.nodes()) {
          const Seconds silence =
              std::chrono::milliseconds(std::max<int64_t>(list.time() - node.last_seen_time(), 0));
          const v1::Platform& platform = node.platform();
          listing.Add(
              {{"name", node.name()},
               {"state", v1::NodeState_Name(node.state())},
               {"slots", node.slots()},
               {"last_seen_seconds", silence.count()},
               {"used_slots", node.used_slots()},
               {"reason", node.reason()},
               {"price", node.price()},
               {"device", platform.device_kind()},
               {"hardware", platform.hardware()},
               {"threads", platform.threads()},
               {"build", platform.build()},
               {"version", node.version()},
               {"labels", std::vector<std::string>(node.labels().begin(), node.labels().end())},
               {"health", HealthToJson(node.health())}},
              {node.name(), v1::NodeState_Name(node.state()),
               std::format("{}/{}", node.used_slots(), node.slots()),
               FormatDuration(silence) + " ago", platform.hardware(), Summarize(node),
               node.reason()});
        }
        listing.Print(given.format);
      });
}

}  // namespace muster
