#include "jobctl/tunnel.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <iostream>

#include "common/base/error.h"
#include "common/os/process.h"

namespace muster {
namespace {

// Relative to the tunnel's folder, because a socket's path has at most 108 bytes.
constexpr const char* kControlSocket = "socket";

int FreeLoopbackPort() {
  const File probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(probe.descriptor(), generic, size) != 0 ||
      getsockname(probe.descriptor(), generic, &size) != 0)
    FailSystem("find", "a free port");
  return ntohs(address.sin_port);
}

}  // namespace

Tunnel::Tunnel(fs::path folder) : folder_(std::move(folder)) {
  MakeFolder(folder_);
  fs::permissions(folder_, fs::perms::owner_all);
}

void Tunnel::Open(const std::string& destination, const std::vector<std::string>& options) const {
  Close();
  std::vector<std::string> arguments = options;
  arguments.insert(arguments.end(), {"-fNM", "-oServerAliveInterval=15", "--", destination});
  if (!Ssh(arguments))
    Fail(ErrorKind::kUnreachable, "ssh can't reach {}; the cause is above", destination);
}

std::optional<std::string> Tunnel::Ask(const std::string& line) const {
  // Were the connection gone, ssh would try to open one of its own.
  return Ssh({"-nT", "-oProxyCommand=false", "tunnel", line});
}

Address Tunnel::Forward(const Address& remote) const {
  Address local{"127.0.0.1", FreeLoopbackPort()};
  if (!Ssh({"-O", "forward", "-L", local.ToString() + ":" + remote.ToString(), "tunnel"}))
    Fail(ErrorKind::kUnreachable, "ssh can't forward to {}; the cause is above", remote.ToString());
  return local;
}

bool Tunnel::Close() const {
  const bool was_open = fs::exists(folder_ / kControlSocket) &&
                        Ssh({"-O", "exit", "tunnel"}, /*quiet=*/true).has_value();
  fs::remove(folder_ / kControlSocket);
  return was_open;
}

std::optional<std::string> Tunnel::Ssh(std::vector<std::string> arguments, bool quiet) const {
  arguments.insert(arguments.begin(), {"ssh", "-S", kControlSocket});
  std::vector<char*> argv(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  // Not Spawn, which would take away the terminal that ssh asks for a password on.
  const TemporaryFolder scratch;
  const fs::path output = fs::absolute(scratch.path() / "output");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT,
                                   0600);
  // The ssh that stays would hold our own stderr open, and so hang whoever reads that to its end.
  const fs::path errors = fs::absolute(scratch.path() / "errors");
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors.c_str(), O_WRONLY | O_CREAT,
                                   0600);
  pid_t pid = 0;
  const fs::path here = fs::current_path();
  fs::current_path(folder_);
  const int error = posix_spawnp(&pid, "ssh", &actions, nullptr, argv.data(), environ);
  fs::current_path(here);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) Fail(ErrorKind::kRefused, "can't run ssh; install OpenSSH's client");
  const bool succeeded = Reap(pid) == 0;
  if (!quiet) std::cerr << ReadFile(errors, 1 << 20);
  return succeeded ? std::optional(ReadFile(output, 1 << 16)) : std::nullopt;
}

}  // namespace muster
