#pragma once

#include <string>
#include <vector>

#include "common/os/address.h"
#include "common/os/files.h"

namespace muster {

// Of the tunnel that this configuration goes through, if it goes through one.
inline fs::path TunnelFolder(const fs::path& config) {
  return fs::absolute(config).string() + ".tunnel";
}

// One SSH connection that stays in the background, so that a password is asked for only once. Any
// jobctl with the same `folder` finds it. Failures throw, after ssh has printed their cause.
class Tunnel {
 public:
  explicit Tunnel(fs::path folder);

  // Replaces any earlier connection. `options` are ssh's own.
  void Open(const std::string& destination, const std::vector<std::string>& options) const;
  // Runs a line in the remote shell, and returns its output; nothing if it fails.
  std::optional<std::string> Ask(const std::string& line) const;
  // Returns the address on our loopback that leads to `remote`, as the far end reaches that.
  Address Forward(const Address& remote) const;
  // Returns whether it was open.
  bool Close() const;

 private:
  std::optional<std::string> Ssh(std::vector<std::string> arguments, bool quiet = false) const;

  fs::path folder_;
};

}  // namespace muster
