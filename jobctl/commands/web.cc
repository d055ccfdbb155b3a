#include <iostream>

#include "common/os/address.h"
#include "common/rpc/credentials.h"
#include "jobctl/command.h"
#include "jobctl/tunnel.h"

namespace muster {
namespace {

void PrintLink(const Arguments& given) {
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
  std::cout << std::format("{}://{}/#token={}\n", cluster.web_tls() ? "https" : "http",
                           page.ToString(), ViewingToken(HashOfToken(credentials.token)));
}

}  // namespace

void AddWeb(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "web", "Print a link to the cluster's web page").Runs(PrintLink);
}

}  // namespace muster
