#pragma once

#include <string>

#include "common/os/files.h"

namespace muster {

// The names in the certificates. They name roles, not hosts, so that a cluster keeps working at a
// new address or through a tunnel.
inline constexpr const char* kCoordinatorName = "coordinator.muster";
inline constexpr const char* kWorkerName = "worker.muster";

// In PEM.
struct KeyPair {
  std::string certificate;
  std::string private_key;
};

// 64 hexadecimal digits that tell nothing of the seed, or of another purpose's secret.
std::string DeriveSecret(std::string_view seed, std::string_view purpose);
// What the coordinator keeps of a token.
std::string HashOfToken(std::string_view token);
// Only looks, and only for as long as the token with this hash is good. Safe to keep in a browser.
std::string ViewingToken(std::string_view token_hash);
// Authorities of one seed accept each other's certificates.
KeyPair MakeAuthority(std::string_view seed);
KeyPair IssueCertificate(const KeyPair& authority, const std::string& name);

// The contents of client.yaml and join.yaml.
struct Credentials {
  std::string address;    // The coordinator's HOST:PORT.
  std::string token;      // Sent with every call.
  std::string authority;  // The certificate that vouches for the cluster's servers.
  KeyPair worker;         // Only in join.yaml: lets a worker serve blobs.

  static Credentials Load(const fs::path& path);
  // With mode 0600.
  void Save(const fs::path& path) const;
};

}  // namespace muster
