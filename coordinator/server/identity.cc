#include "coordinator/server/identity.h"

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/sha256.h"
#include "common/base/text.h"

namespace muster {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KeyPair, certificate, private_key)
// Earlier releases wrote only the first three.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Grant, name, role, token_hash, granted_by,
                                                granted_time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Identity, authority, coordinator, worker, client_token,
                                   worker_token, listen, advertise, web, address, grants,
                                   revocations)

namespace {

constexpr const char* kFileName = "identity.json";

std::string ReadSeed(const std::string& path) {
  std::string seed(Trim(ReadFile(path, 1 << 16)));
  if (seed.size() < 32)
    FailInvalid("--seed: {} has under 32 bytes; give it a private key, or other random bytes",
                path);
  return seed;
}

}  // namespace

Identity Identity::LoadOrCreate(const fs::path& state_folder, const std::string& seed_file) {
  const fs::path path = state_folder / kFileName;
  if (!fs::exists(path)) {
    const std::string seed = seed_file.empty() ? RandomHex(32) : ReadSeed(seed_file);
    const KeyPair authority = MakeAuthority(seed);
    return {authority, IssueCertificate(authority, kCoordinatorName),
            IssueCertificate(authority, kWorkerName), DeriveSecret(seed, "client token"),
            DeriveSecret(seed, "worker token")};
  }
  try {
    return Json::parse(ReadFile(path)).get<Identity>();
  } catch (const Json::exception&) {
    Fail(ErrorKind::kDamaged,
         "{} is damaged; restore it, or remove it and hand out the new client.yaml and join.yaml",
         path.string());
  }
}

void Identity::Publish(const fs::path& state_folder) const {
  WriteFileAtomically(state_folder / kFileName, PrettyJson(*this), 0600);
  Credentials{address, worker_token, authority.certificate, worker}.Save(state_folder /
                                                                         "join.yaml");
  Credentials{address, client_token, authority.certificate}.Save(state_folder / "client.yaml");
}

}  // namespace muster
