#include <array>

#include "common/base/error.h"
#include "common/cli/progress_line.h"
#include "jobctl/command.h"
#include "jobctl/diagnosis.h"
#include "jobctl/output.h"

namespace muster {
namespace {

// One at a time, so that they don't share a wire. Every pair of a few nodes; a ring of many.
std::vector<Link> MeasureLinks(const Client& client, const std::vector<v1::Node>& nodes) {
  std::vector<std::string> names;
  for (const v1::Node& node : nodes) {
    if (node.state() != v1::LOST) names.push_back(node.name());
  }
  const size_t reach = names.size() <= 6 ? names.size() : 2;
  ProgressLine line;
  std::vector<Link> links;
  for (size_t from = 0; from < names.size(); ++from) {
    for (size_t distance = 1; distance < reach; ++distance) {
      const std::string& to = names[(from + distance) % names.size()];
      line.Show(std::format("measuring {} to {}", names[from], to));
      links.push_back({names[from], to, client.MeasureLink(names[from], to)});
    }
  }
  line.Show("");
  return links;
}

void Examine(bool network, const Arguments& given) {
  const Client client = given.Connect();
  const v1::NodeList list = client.Nodes();
  Examination examination{
      client.Cluster(), {list.nodes().begin(), list.nodes().end()}, client.Jobs()};
  if (network) examination.links = MeasureLinks(client, examination.nodes);
  Listing listing({"CHECK", "RESULT", "FINDING"});
  bool sound = true;
  for (const auto& [check, level, message] : Diagnose(examination)) {
    const std::string result =
        std::array{"ok", "warning", "problem"}.at(static_cast<size_t>(level));
    listing.Add({{"check", check}, {"result", result}, {"message", message}},
                {check, result, message});
    sound &= level != Finding::Level::kProblem;
  }
  listing.Print(given.format);
  if (!sound) throw CLI::RuntimeError(ExitCode(ErrorKind::kRefused));
}

}  // namespace

void AddDoctor(CLI::App& app, Arguments& arguments) {
  const auto quick = std::make_shared<bool>();
  Command command(app, arguments, "doctor", "Check the cluster, and say what to fix");
  command->add_flag("--no-network", *quick,
                    "Send nothing between nodes; a viewer can run the rest");
  command.TakesFormat().Runs([quick](const Arguments& given) { Examine(!*quick, given); });
}

}  // namespace muster
