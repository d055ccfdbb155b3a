#include "coordinator/server/keyring.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace muster {
namespace {

constexpr size_t kMaxGrants = 10'000;
const std::map<std::string, Keyring::Role> kRoles = {{"viewer", Keyring::kViewer},
                                                     {"user", Keyring::kUser},
                                                     {"operator", Keyring::kOperator},
                                                     {"worker", Keyring::kWorker}};

v1::Credential Described(const Grant& grant) {
  v1::Credential credential;
  credential.set_name(grant.name);
  credential.set_role(grant.role);
  credential.set_granted_by(grant.granted_by);
  credential.set_granted_time(grant.granted_time);
  return credential;
}

}  // namespace

void Keyring::Open(const Identity& identity) {
  const std::scoped_lock lock(mutex_);
  Adopt(identity);
}

grpc::Status Keyring::Judge(std::string_view token, int roles) {
  const std::string hash = HashOfToken(token);
  const std::scoped_lock lock(mutex_);
  if (holders_.empty()) return {grpc::UNAVAILABLE, "it is starting"};
  const auto found = holders_.find(hash);
  if (found == holders_.end()) return Gate::UnknownToken();
  Holder& holder = found->second;
  if ((holder.role & roles) == 0) {
    return {grpc::PERMISSION_DENIED,
            holder.role == kWorker ? "these are a worker's credentials; jobctl needs client.yaml"
            : roles == kWorker     ? "these credentials are for jobctl; a worker needs join.yaml"
            : holder.role == kUser
                ? "these are a user's credentials, which steer only their own jobs; ask an operator"
                : "these are a viewer's credentials, which change nothing; ask an operator"};
  }
  // Transfers, which workers share with people, are bounded by the disk and not by a rate.
  if ((roles & kWorker) != 0) return grpc::Status::OK;
  const auto now = Clock::now();
  const Seconds idle = now - std::exchange(holder.counted, now);
  holder.calls_left =
      std::min(calls_per_second_, holder.calls_left + idle.count() * calls_per_second_);
  if (holder.calls_left < 1)
    return {
        grpc::RESOURCE_EXHAUSTED,
        std::format("these credentials make over {} calls a second; slow down", calls_per_second_)};
  holder.calls_left -= 1;
  return grpc::Status::OK;
}

v1::Credential Keyring::HolderOf(std::string_view token) const {
  const std::string hash = HashOfToken(token);
  const std::scoped_lock lock(mutex_);
  if (!holders_.contains(hash)) Fail(ErrorKind::kRefused, "these credentials have been revoked");
  return holders_.at(hash).credential;
}

Credentials Keyring::PeerCredentials() const {
  const std::scoped_lock lock(mutex_);
  return {identity_.address, peer_token_, identity_.authority.certificate};
}

std::string Keyring::PeerToken() const {
  const std::scoped_lock lock(mutex_);
  return peer_token_;
}

std::string Keyring::WebAddress() const {
  const std::scoped_lock lock(mutex_);
  return identity_.web;
}

v1::CredentialList Keyring::List() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Grant> grants = AllGrants();
  std::ranges::sort(grants, {}, &Grant::name);
  v1::CredentialList list;
  for (const Grant& grant : grants) *list.add_credentials() = Described(grant);
  return list;
}

v1::IssuedCredential Keyring::Issue(const v1::Credential& request, const std::string& by) {
  const std::string& name = request.name();
  if (name.empty() || name.size() > 100 || name != Printable(name) ||
      name.find_first_of("\t\n") != name.npos)
    FailInvalid("a credential's name must be one line of 1 to 100 bytes");
  if (!kRoles.contains(request.role()))
    FailInvalid("the role must be operator, user, viewer or worker");
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(AllGrants(), name, &Grant::name) > 0)
    Fail(ErrorKind::kRefused, "there is a credential {} already; choose another name, or revoke it",
         Quoted(name));
  if (identity_.grants.size() >= kMaxGrants)
    Fail(ErrorKind::kRefused, "there are {} credentials; revoke some", kMaxGrants);
  v1::IssuedCredential issued;
  issued.set_address(identity_.address);
  issued.set_token(RandomHex(32));
  issued.set_authority(identity_.authority.certificate);
  if (request.role() == "worker") {
    const KeyPair keys = IssueCertificate(identity_.authority, kWorkerName);
    issued.set_certificate(keys.certificate);
    issued.set_private_key(keys.private_key);
  }
  Identity next = identity_;
  next.grants.push_back(
      {name, request.role(), HashOfToken(issued.token()), by, UnixMilliseconds()});
  Adopt(next);
  return issued;
}

v1::Credential Keyring::Revoke(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const std::vector<Grant> grants = AllGrants();
  const auto found = std::ranges::find(grants, name, &Grant::name);
  if (found == grants.end())
    Fail(ErrorKind::kNotFound, "there is no credential {}; `jobctl credentials` shows them",
         Quoted(name));
  Identity next = identity_;
  if (name == "client") next.client_token = RandomHex(32);
  if (name == "join") next.worker_token = RandomHex(32);
  std::erase_if(next.grants, [&](const Grant& grant) { return grant.name == name; });
  ++next.revocations;
  Adopt(next);
  return Described(*found);
}

void Keyring::Adopt(const Identity& identity) {
  identity.Publish(folder_);
  identity_ = identity;
  peer_token_ = DeriveSecret(identity.authority.private_key,
                             std::format("peer token {}", identity.revocations));
  holders_.clear();
  for (const Grant& grant : AllGrants()) {
    const Role role = kRoles.at(grant.role);
    v1::Credential credential = Described(grant);
    holders_[grant.token_hash] = {role, credential};
    credential.set_role("viewer");
    if (role != kWorker)
      holders_[HashOfToken(ViewingToken(grant.token_hash))] = {kViewer, credential};
  }
}

std::vector<Grant> Keyring::AllGrants() const {
  std::vector<Grant> grants = identity_.grants;
  grants.push_back({"client", "operator", HashOfToken(identity_.client_token)});
  grants.push_back({"join", "worker", HashOfToken(identity_.worker_token)});
  return grants;
}

}  // namespace muster
