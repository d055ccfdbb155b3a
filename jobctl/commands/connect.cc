#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/rpc/credentials.h"
#include "jobctl/command.h"
#include "jobctl/tunnel.h"

namespace muster {
namespace {

struct ConnectOptions {
  std::string destination;
  std::string remote_config;
  std::string identity;
  int port = 0;
};

std::string ShellQuoted(const std::string& text) {
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string{letter};
  return quoted + "'";
}

Credentials FetchCredentials(const Tunnel& tunnel, const ConnectOptions& options) {
  const std::string& given = options.remote_config;
  std::vector<std::string> places = {".config/muster/client.yaml",
                                     "/etc/muster/coordinator/client.yaml"};
  if (!given.empty()) places = {given.starts_with("~/") ? given.substr(2) : given};
  // Through sh, as the login shell may be csh. The marker sets off what a start-up file prints.
  const std::string marker = "muster-credentials\n";
  std::string line = "sh -c " +
                     ShellQuoted("echo " + std::string(Trim(marker)) +
                                 R"(; for f; do cat -- "$f" && exit; done 2>/dev/null; )"
                                 R"(exec sudo -n cat -- "$f" 2>/dev/null)") +
                     " sh";
  for (const std::string& place : places) line += " " + ShellQuoted(place);
  const std::string answer = tunnel.Ask(line).value_or("");
  if (answer.find(marker) == answer.npos) {
    Fail(ErrorKind::kRefused,
         "can't read {} on {}; name the coordinator's client.yaml with --remote-config",
         Join(places, " or "), options.destination);
  }
  const TemporaryFolder scratch;
  WriteFileAtomically(scratch.path() / "client.yaml",
                      answer.substr(answer.find(marker) + marker.size()), 0600);
  return Credentials::Load(scratch.path() / "client.yaml");
}

void Connect(const ConnectOptions& options, const Arguments& given) {
  const fs::path config = ConfigPath(given.config);
  const fs::path folder = TunnelFolder(config);
  const fs::path own = folder / "client.yaml";
  // A link can be replaced, since what it leads to stays.
  if (fs::exists(config) && !fs::is_symlink(config)) {
    Fail(ErrorKind::kRefused,
         "{} holds another cluster's credentials; move it, or name a new file with --config",
         config.string());
  }
  std::vector<std::string> flags;
  if (options.port != 0) flags.insert(flags.end(), {"-p", std::to_string(options.port)});
  if (!options.identity.empty()) flags.insert(flags.end(), {"-i", fs::absolute(options.identity)});

  const Tunnel tunnel(folder);
  tunnel.Open(options.destination, flags);
  try {
    Credentials credentials = FetchCredentials(tunnel, options);
    credentials.address = tunnel.Forward(Address::Parse(credentials.address)).ToString();
    credentials.Save(own);
    const int workers = Client(own).Nodes().nodes_size();
    fs::remove(config);
    fs::create_symlink(own, config);
    std::cerr << std::format("connected to a cluster of {} through {}, until `jobctl disconnect`\n",
                             Count(workers, "worker"), options.destination);
  } catch (const Error&) {
    tunnel.Close();
    fs::remove_all(folder);
    throw;
  }
}

void Disconnect(const Arguments& given) {
  const fs::path config = ConfigPath(given.config);
  const fs::path folder = TunnelFolder(config);
  const bool was_open = fs::exists(folder) && Tunnel(folder).Close();
  fs::remove_all(folder);
  if (fs::is_symlink(config) && !fs::exists(config)) fs::remove(config);
  std::cerr << (was_open ? "disconnected; the cluster's jobs go on\n" : "no tunnel was open\n");
}

}  // namespace

void AddConnect(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<ConnectOptions>();
  Command command(app, arguments, "connect", "Use a remote cluster, through an SSH tunnel");
  command->add_option("destination", options->destination, "The coordinator's machine, as for ssh")
      ->required()
      ->type_name("USER@HOST");
  command
      ->add_option("--remote-config", options->remote_config,
                   "Its client.yaml. Default: the user's own, then that of muster-service")
      ->type_name("FILE");
  command->add_option("-p,--port", options->port, "As for ssh")->check(CLI::Range(1, 65535));
  command->add_option("-i,--identity", options->identity, "As for ssh")->type_name("FILE");
  command.Runs([options](const Arguments& given) { Connect(*options, given); });
  Command(app, arguments, "disconnect", "Close that tunnel, and forget its credentials")
      .Runs(Disconnect);
}

}  // namespace muster
