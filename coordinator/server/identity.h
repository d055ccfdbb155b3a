#pragma once

#include <string>
#include <vector>

#include "common/os/address.h"
#include "common/rpc/credentials.h"

namespace muster {

// A credential that an operator has issued.
struct Grant {
  std::string name;
  std::string role;
  std::string token_hash;
  std::string granted_by;  // These two are as in v1::Credential.
  int64_t granted_time = 0;
};

// What makes a cluster the same cluster after a restart. Made at the first start, and kept in the
// state folder with mode 0600.
struct Identity {
  KeyPair authority;
  KeyPair coordinator;
  KeyPair worker;
  std::string client_token;
  std::string worker_token;
  std::string listen;         // The address last listened on; empty at first.
  std::string advertise;      // The last --advertise, if any.
  std::string web;            // Where the web page last listened; empty at first.
  std::string address;        // What credentials say to connect to.
  std::vector<Grant> grants;  // Beside the two tokens above.
  int revocations = 0;        // So far.

  // A new one is random, unless it is derived from the secret in `seed_file`.
  static Identity LoadOrCreate(const fs::path& state_folder, const std::string& seed_file);
  // Also writes client.yaml and join.yaml.
  void Publish(const fs::path& state_folder) const;
};

}  // namespace muster
