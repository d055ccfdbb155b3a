#include "worker/agent/coordinator_link.h"

#include <spdlog/spdlog.h>

#include "common/base/error.h"
#include "common/base/waiting.h"
#include "common/rpc/blob_client.h"
#include "proto/worker.grpc.pb.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

// Every report is answered, so this much silence means that the stream is dead.
constexpr auto kSilence = 5s;
// Longer than the coordinator takes to give up on a dead worker that had our name.
constexpr auto kPatienceForName = 6s;

// Returns when the stream ends, with how it did.
grpc::Status RunStream(const Connection& connection, const v1::Hello& hello, const LinkEnds& ends,
                       const std::stop_token& stop) {
  WorkerContext& context = ends.context;
  const auto call = connection.NewContext();
  std::atomic<Clock::time_point> last_heard = Clock::now();
  const std::stop_callback on_stop(stop, [&] { call->TryCancel(); });
  const std::jthread watchdog([&](const std::stop_token& ended) {
    while (SleepFor(250ms, ended)) {
      if (Clock::now() - last_heard.load() > kSilence) call->TryCancel();
    }
  });
  const auto stub = v1::Workers::NewStub(connection.channel());
  const auto stream = stub->Connect(call.get());
  const int64_t revision = ends.agent.Revision();
  std::jthread reporter([&](const std::stop_token& ended) {
    v1::WorkerMessage message;
    *message.mutable_hello() = hello;
    message.mutable_hello()->set_revision(revision);
    *message.mutable_hello()->mutable_health() = ends.monitor.Latest();
    context.journal.Hurry();
    while (stream->Write(message)) {
      context.journal.AwaitNextReport(ended);
      if (ended.stop_requested()) return;
      *message.mutable_report() = ends.agent.NextReport();
      *message.mutable_report()->mutable_health() = ends.monitor.Latest();
    }
  });
  for (v1::Orders orders; stream->Read(&orders);) {
    last_heard = Clock::now();
    if (!context.connected.exchange(true)) spdlog::info("connected as {}", hello.name());
    ends.transport.SetPeerToken(orders.peer_token());
    ends.agent.Obey(orders);
  }
  reporter = {};
  return stream->Finish();
}

// Returns whether the file now says something else. One that is half written is read again later.
bool Reread(const fs::path& join_file, Credentials& credentials) {
  Credentials fresh;
  try {
    fresh = Credentials::Load(join_file);
  } catch (const Error& error) {
    spdlog::debug("keeping the credentials as they were: {}", error.what());
    return false;
  }
  // This worker's own server has a certificate from the first authority.
  if (fresh.authority != credentials.authority || fresh.worker.certificate.empty() ||
      (fresh.address == credentials.address && fresh.token == credentials.token))
    return false;
  credentials = fresh;
  spdlog::info("{} has changed; looking for the coordinator at {}", join_file.string(),
               fresh.address);
  return true;
}

}  // namespace

void RpcBlobTransport::Download(const std::string& address, const v1::Blob& blob,
                                const std::stop_token& stop,
                                const std::function<void(uint64_t)>& progress) {
  DownloadBlob(
      address == kCoordinator ? Coordinator() : Connection::ToWorker(PeerCredentials(), address),
      blob, BlobReceiver::PartialPath(store_, blob), store_.PathOf(blob), {stop, progress});
}

void RpcBlobTransport::Upload(const v1::Blob& blob, const std::stop_token& stop) {
  if (!store_.Has(blob))
    Fail(ErrorKind::kDamaged, "blob {:.12} is gone from this node's disk", blob.sha256());
  UploadBlob(Coordinator(), blob, store_.PathOf(blob), {stop});
}

Credentials RpcBlobTransport::PeerCredentials() const {
  const std::scoped_lock lock(mutex_);
  return {credentials_.address, peer_token_, credentials_.authority};
}

void RpcBlobTransport::SetPeerToken(const std::string& token) {
  const std::scoped_lock lock(mutex_);
  peer_token_ = token;
}

void RpcBlobTransport::SetCredentials(const Credentials& credentials) {
  const std::scoped_lock lock(mutex_);
  credentials_ = credentials;
  coordinator_ = Connection::ToCoordinator(credentials);
}

Connection RpcBlobTransport::Coordinator() const {
  const std::scoped_lock lock(mutex_);
  return coordinator_;
}

void StayConnected(const fs::path& join_file, Credentials credentials, const v1::Hello& hello,
                   const LinkEnds& ends, const std::stop_token& stop) {
  std::string last_complaint;
  auto last_not_refused = Clock::now();
  auto delay = 50ms;
  do {
    const Connection connection = Connection::ToCoordinator(credentials);
    const grpc::Status status = RunStream(connection, hello, ends, stop);
    if (ends.context.connected.exchange(false)) {
      last_complaint.clear();
      last_not_refused = Clock::now();
      delay = 50ms;
    }
    if (Reread(join_file, credentials)) {
      ends.transport.SetCredentials(credentials);
      continue;
    }
    try {
      if (!stop.stop_requested()) connection.Require(status);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kUnreachable) {
        last_not_refused = Clock::now();
      } else if (status.error_code() != grpc::FAILED_PRECONDITION ||
                 Clock::now() - last_not_refused > kPatienceForName) {
        throw;
      }
      if (std::exchange(last_complaint, error.what()) != error.what())
        spdlog::warn("{}; trying again", error.what());
    }
    delay = std::min<std::chrono::milliseconds>(2 * delay, 1s);
  } while (SleepFor(delay, stop));
}

}  // namespace muster
