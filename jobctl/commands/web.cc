#include <iostream>

#include "common/os/address.h"
#include "common/rpc/credentials.h"
#include "jobctl/command.h"
#include "jobctl/tunnel.h"

namespace muster {
namespace {

void PrintLink(const std::optional<std::string>& id, const Arguments& given) {
  const int64_t job = id ? given.Connect().Job(ParseJobId(*id)).id() : 0;
  const v1::ClusterInfo cluster = given.Connect().Cluster();
  const fs::path config = ConfigPath(given.config);
  const Credentials credentials = Credentials::Load(config);
  const Address coordinator = Address::Parse(credentials.address);
  Address page = Address::Parse(cluster.web_address());
  const bool everywhere = page.host == "0.0.0.0" || page.host == "::";
  if (const fs::path folder = TunnelFolder(config); fs::exists(folder)) {
    page = Tunnel(folder).Forward(everywhere ? Address{"localhost", page.port} : page);
  } else if (everywhere) {
    page.host = coordinator.host;
  } else if (page.IsLoopback() && !coordinator.IsLoopback()) {
    std::cerr << "this link works on the coordinator's machine; from another, first `jobctl "
                 "connect` to it\n";
  }
  std::cout << std::format(
      "{}://{}/#{}\n", cluster.web_tls() ? "https" : "http", page.ToString(),
      id ? std::format("job={}", job) : "token=" + ViewingToken(HashOfToken(credentials.token)));
}

}  // namespace

void AddWeb(CLI::App& app, Arguments& arguments) {
  const auto id = std::make_shared<std::optional<std::string>>();
  Command command(app, arguments, "web",
                  "Print a link that signs you in to the cluster's web page");
  command
      ->add_option("id", *id, "Print this job's link instead. It has no token, so it can be shared")
      ->type_name("ID");
  command.Runs([id](const Arguments& given) { PrintLink(*id, given); });
}

}  // namespace muster
