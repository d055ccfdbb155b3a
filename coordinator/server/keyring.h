#pragma once

#include <map>
#include <mutex>

#include "common/base/waiting.h"
#include "common/rpc/server.h"
#include "coordinator/server/identity.h"
#include "proto/api.pb.h"

namespace muster {

// Who may do what. A change is on disk before it is acknowledged, and holds from the next call.
// Thread-safe.
class Keyring {
 public:
  enum Role : uint8_t { kViewer = 1, kOperator = 2, kWorker = 4, kUser = 8 };
  static constexpr int kSubmitters = kOperator | kUser;
  static constexpr int kPeople = kSubmitters | kViewer;

  // Admits no one until it is opened. The rate is for each credential, and leaves out what workers
  // may call.
  Keyring(fs::path state_folder, double calls_per_second)
      : folder_(std::move(state_folder)), calls_per_second_(calls_per_second) {}
  void Open(const Identity& identity);

  // `roles` is a union of Roles.
  grpc::Status Judge(std::string_view token, int roles);
  Gate GateFor(int roles) {
    return Gate([this, roles](std::string_view token) { return Judge(token, roles); });
  }
  // Throws kRefused if it has been revoked since it was judged.
  v1::Credential HolderOf(std::string_view token) const;
  // For calls to workers.
  Credentials PeerCredentials() const;
  std::string PeerToken() const;
  std::string WebAddress() const;

  v1::CredentialList List() const;
  v1::IssuedCredential Issue(const v1::Credential& request, const std::string& by);
  // `client` and `join` get new tokens, in client.yaml and join.yaml, so that no one is locked out.
  v1::Credential Revoke(const std::string& name);

 private:
  struct Holder {
    Role role = kViewer;
    v1::Credential credential;
    double calls_left = 0;
    Clock::time_point counted;
  };

  // Both need `mutex_`.
  void Adopt(const Identity& identity);
  std::vector<Grant> AllGrants() const;

  const fs::path folder_;
  const double calls_per_second_;

  mutable std::mutex mutex_;  // Guards the fields below.
  Identity identity_;
  std::string peer_token_;
  std::map<std::string, Holder> holders_;  // By the token's hash.
};

}  // namespace muster
