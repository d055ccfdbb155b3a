#include "common/rpc/credentials.h"

#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "jobctl/command.h"
#include "jobctl/output.h"

namespace muster {
namespace {

struct CredentialOptions {
  std::string name;
  std::string role;
  std::string file;

  v1::Credential Request() const {
    v1::Credential credential;
    credential.set_name(Printable(name));
    credential.set_role(role);
    return credential;
  }
};

void Issue(const CredentialOptions& options, const Arguments& given) {
  if (fs::exists(options.file))
    Fail(ErrorKind::kRefused, "{} exists; name a new file", options.file);
  // The token is shown only once, so first find out whether it can be written down.
  static_cast<void>(AtomicFile(FolderOf(options.file)));
  const v1::IssuedCredential issued = given.Connect().Issue(options.Request());
  Credentials{issued.address(),
              issued.token(),
              issued.authority(),
              {issued.certificate(), issued.private_key()}}
      .Save(options.file);
  std::cerr << std::format("wrote {}, for {}\n", options.file,
                           options.role == "worker" ? "muster-worker --join" : "jobctl --config");
}

void Revoke(const CredentialOptions& options, const Arguments& given) {
  const v1::Credential revoked = given.Connect().Revoke(options.Request());
  const bool renewed = revoked.name() == "client" || revoked.name() == "join";
  std::cerr << std::format(
      "revoked {}{}\n", Quoted(revoked.name()),
      renewed ? std::format("; the coordinator's state folder has a new {}.yaml", revoked.name())
              : "");
}

}  // namespace

void AddCredentials(CLI::App& app, Arguments& arguments) {
  Command(app, arguments, "credentials", "List who can use the cluster")
      .TakesFormat()
      .Runs([](const Arguments& given) {
        Listing listing({"NAME", "ROLE"});
        const v1::CredentialList list = given.Connect().ListCredentials();
        for (const v1::Credential& each : list.credentials())
          listing.Add({{"name", each.name()}, {"role", each.role()}}, {each.name(), each.role()});
        listing.Print(given.format);
      });

  const auto options = std::make_shared<CredentialOptions>();
  Command grant(app, arguments, "grant", "Write new credentials, for a person or a worker");
  grant->add_option("name", options->name, "Whose they are")->required();
  grant->add_option("file", options->file, "Where to write them")->required()->type_name("FILE");
  grant->add_option("--role", options->role, "An operator does anything, and a viewer only looks")
      ->required()
      ->check(CLI::IsMember({"operator", "viewer", "worker"}));
  grant.Runs([options](const Arguments& given) { Issue(*options, given); });

  Command revoke(app, arguments, "revoke", "End a credential at once");
  revoke->add_option("name", options->name, "As `credentials` lists it")->required();
  revoke.Runs([options](const Arguments& given) { Revoke(*options, given); });
}

}  // namespace muster
