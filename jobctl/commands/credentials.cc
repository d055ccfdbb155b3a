#include "common/rpc/credentials.h"

#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"
#include "jobctl/command.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

struct CredentialOptions {
  std::string name;
  std::string role;
  std::string file;
  std::optional<std::string> slots;  // These three are limits, or "none".
  std::optional<std::string> priority;
  std::optional<std::string> storage;

  void AddLimitOptions(const Command& command) {
    command->add_option("--slots", slots, "The most slots that their jobs hold at once")
        ->type_name("N");
    command
        ->add_option("--priority", priority,
                     "The highest resources.priority that they can give a job")
        ->type_name("N");
    command
        ->add_option("--storage", storage,
                     "The most that their jobs store on the coordinator, as in 200GB")
        ->type_name("SIZE");
  }

  void ChangeLimits(v1::Limits& limits) const {
    const auto read = [](const char* flag, const std::string& text, const auto& parse,
                         const char* example) {
      const auto value = parse(text);
      if (!value && Lower(text) != "none")
        FailInvalid("{} must be {}, or none; got {}", flag, example, Quoted(text));
      return value;
    };
    if (slots) {
      const auto value = read("--slots", *slots, ParseCount, "a whole number");
      value ? limits.set_slots(*value) : limits.clear_slots();
    }
    if (priority) {
      const auto value = read("--priority", *priority, ParseCount, "a whole number");
      value ? limits.set_priority(*value) : limits.clear_priority();
    }
    if (storage) {
      const auto value = read("--storage", *storage, ParseBytes, "a size such as 200GB");
      value ? limits.set_stored_bytes(*value) : limits.clear_stored_bytes();
    }
  }

  v1::Credential Request() const {
    v1::Credential credential;
    credential.set_name(Printable(name));
    credential.set_role(role);
    ChangeLimits(*credential.mutable_limits());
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

void Limit(const CredentialOptions& options, const Arguments& given) {
  const Client client = given.Connect();
  v1::Owner owner;
  owner.set_name(Printable(options.name));
  for (const v1::OwnerList all = client.Owners(); const v1::Owner& each : all.owners()) {
    if (each.name() == owner.name()) *owner.mutable_limits() = each.limits();
  }
  options.ChangeLimits(*owner.mutable_limits());
  std::cerr << std::format("the limits of {} are: {}\n", Quoted(owner.name()),
                           DescribeLimits(client.SetLimits(owner).limits()));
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
        Listing listing({"NAME", "ROLE", "GRANTED BY", "ON", "LIMITS"});
        const v1::CredentialList list = given.Connect().ListCredentials();
        for (const v1::Credential& each : list.credentials())
          listing.Add({{"name", each.name()},
                       {"role", each.role()},
                       {"granted_by", OrNull(each.granted_by())},
                       {"granted", IsoTime(each.granted_time())},
                       {"limits", LimitsToJson(each.limits())}},
                      {each.name(), each.role(), OrDash(each.granted_by()),
                       each.granted_time() == 0 ? "-" : LocalTime(each.granted_time()),
                       DescribeLimits(each.limits())});
        listing.Print(given.format);
      });

  const auto options = std::make_shared<CredentialOptions>();
  Command grant(app, arguments, "grant", "Write new credentials, for a person or a worker");
  grant->add_option("name", options->name, "Whose they are")->required();
  grant->add_option("file", options->file, "Where to write them")->required()->type_name("FILE");
  grant
      ->add_option(
          "--role", options->role,
          "An operator does anything, a user steers only their own jobs, and a viewer only looks")
      ->required()
      ->check(CLI::IsMember({"operator", "user", "viewer", "worker"}));
  options->AddLimitOptions(grant);
  grant.Runs([options](const Arguments& given) { Issue(*options, given); });

  Command limit(app, arguments, "limit",
                "Change what someone's jobs may take; `none` lifts a limit");
  limit->add_option("name", options->name, "As `credentials` lists it")->required();
  options->AddLimitOptions(limit);
  limit.Runs([options](const Arguments& given) { Limit(*options, given); });

  Command revoke(app, arguments, "revoke", "End a credential at once");
  revoke->add_option("name", options->name, "As `credentials` lists it")->required();
  revoke.Runs([options](const Arguments& given) { Revoke(*options, given); });
}

}  // namespace muster
