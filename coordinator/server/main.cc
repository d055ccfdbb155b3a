#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "common/cli/program.h"
#include "common/os/process.h"
#include "common/rpc/blob_service.h"
#include "coordinator/server/api_service.h"
#include "coordinator/server/hub_fetcher.h"
#include "coordinator/server/identity.h"
#include "coordinator/server/mirror.h"
#include "coordinator/server/web/web_server.h"
#include "coordinator/server/worker_service.h"
#include "coordinator/store/state_folder.h"

namespace muster {
namespace {

struct Options {
  std::string state_folder;
  std::string listen;
  std::string advertise;
  std::string web;
  std::string mirror;
  std::string webhook;
  std::string seed_file;
  int max_calls = 1000;
  bool credentials_only = false;
  bool network_disk = false;
};

Address ListenAddress(const std::string& given, const std::string& last_time) {
  const Address last = Address::Parse(last_time.empty() ? "127.0.0.1:0" : last_time);
  Address address = given.empty() ? last : Address::Parse(given);
  if (address.port == 0) address.port = last.port;  // So that running workers find us again.
  return address;
}

void NoteAddress(const Options& options, Address address, Identity& identity) {
  identity.listen = address.ToString();
  if (!options.listen.empty() || !options.advertise.empty()) identity.advertise = options.advertise;
  if (address.host == "0.0.0.0" || address.host == "::") address.host = HostName();
  if (!identity.advertise.empty()) address.host = identity.advertise;
  identity.address = address.ToString();
}

void Serve(const Options& options) {
  BlockStopSignals();
  const fs::path folder = options.state_folder;
  const File lock = LockFolder(folder, "muster-coordinator");
  Identity identity = Identity::LoadOrCreate(folder, options.seed_file);
  if (options.credentials_only) {
    const Address address = ListenAddress(options.listen, identity.listen);
    if (address.port == 0)
      FailInvalid("--credentials-only needs --listen, with a port other than 0");
    NoteAddress(options, address, identity);
    identity.Publish(folder);
    return;
  }
  const BlobStore blobs(folder / "blobs");
  Engine engine(OpenDatabase(folder, blobs, options.network_disk), blobs);
  Housekeeper housekeeper(engine, blobs, fs::absolute(folder));

  AllowManyFiles();
  Keyring keyring(folder, options.max_calls);
  Repairer repairer(engine, blobs, keyring);
  const Webhook webhook(engine, options.webhook, folder);
  const bool as_given = options.mirror.empty() || ParseS3Address(options.mirror);
  ApiService api(engine, blobs, keyring, housekeeper, repairer, webhook,
                 as_given ? options.mirror : fs::absolute(options.mirror).string());
  WorkerService workers(engine, keyring);
  constexpr int kWriters = Keyring::kSubmitters | Keyring::kWorker;
  BlobService blob_service(blobs, keyring.GateFor(kWriters | Keyring::kViewer),
                           keyring.GateFor(kWriters),
                           std::bind_front(&Repairer::Repair, &repairer));
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  const RpcServer server(ListenAddress(options.listen, identity.listen), identity.coordinator,
                         {&api, &workers, &blob_service});
  // A port that was only picked last time may have gone to another program since.
  const bool any_port = options.web.empty() || Address::Parse(options.web).port == 0;
  const WebServer web(ListenAddress(options.web, identity.web), any_port, identity.coordinator,
                      engine, blobs, keyring);

  NoteAddress(options, server.address(), identity);
  identity.web = web.address().ToString();
  keyring.Open(identity);
  spdlog::info("listening on {}; jobctl needs {}, and workers need {}", identity.listen,
               (folder / "client.yaml").string(), (folder / "join.yaml").string());

  const std::jthread fetcher = StartHubFetcher(engine, blobs);
  const std::jthread mirror = StartMirror(engine, blobs, repairer);
  while (!AwaitStopSignal(60'000)) {
  }
  spdlog::info("stopping; running jobs go on, and are adopted at the next start");
  engine.BeginShutdown();
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  muster::Options options;
  muster::RunProgram(
      "muster-coordinator", "Queues jobs and gives their ranks to workers.", argc, argv,
      [&](CLI::App& app) {
        app.add_option("--state-dir", options.state_folder,
                       "The folder for the database, blobs and credentials")
            ->required();
        app.add_option(
               "--listen", options.listen,
               "Default: as last time, or a free port on loopback. Port 0 picks one and keeps it")
            ->type_name("HOST:PORT");
        app.add_option("--advertise", options.advertise,
                       "The host to write in client.yaml and join.yaml, if not that of --listen")
            ->type_name("HOST");
        app.add_option("--web", options.web,
                       "For the web page and /metrics; HTTPS beyond loopback. Default: as last "
                       "time, or a free port on loopback")
            ->type_name("HOST:PORT");
        app.add_option("--mirror", options.mirror,
                       "checkpoint.mirror for the jobs that name none, and for restored ones: a "
                       "folder, or s3://BUCKET/FOLDER")
            ->type_name("DIR");
        app.add_option("--webhook", options.webhook,
                       "Post JSON here when a job ends or a node is lost")
            ->envname("MUSTER_WEBHOOK")
            ->type_name("URL");
        muster::AddLogOption(app);
        app.add_option("--max-calls", options.max_calls,
                       "In a second, for each credential but a worker's")
            ->capture_default_str()
            ->check(CLI::Range(1, 1000000));
        app.add_option("--seed", options.seed_file,
                       "Derive a new cluster's credentials from this secret, and not by chance")
            ->type_name("FILE");
        app.add_flag(
            "--network-disk", options.network_disk,
            "--state-dir is on NFS or the like; no other process can then open the database");
        app.add_flag("--credentials-only", options.credentials_only,
                     "Write client.yaml and join.yaml, and end");
        app.callback([&] { muster::Serve(options); });
      });
}
