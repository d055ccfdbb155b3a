#include "common/rpc/blob_client.h"

#include <fcntl.h>

#include <deque>
#include <future>

#include "common/blobs/blob_store.h"
#include "common/rpc/transfer_window.h"
#include "common/rpc/wire.h"
#include "proto/blobs.grpc.pb.h"

namespace muster {
namespace {

// A call that ends when a stop is requested.
class StoppableCall {
 public:
  StoppableCall(const Connection& server, const std::stop_token& stop)
      : context_(server.NewContext()), on_stop_(stop, [this] { context_->TryCancel(); }) {}
  grpc::ClientContext* context() const { return context_.get(); }

 private:
  std::unique_ptr<grpc::ClientContext> context_;
  std::stop_callback<std::function<void()>> on_stop_;
};

// Put is silent until its end. A Stat on the same socket queues behind the bytes sent so far, so
// its answer shows that they have arrived.
class UploadReceipt {
 public:
  UploadReceipt(const Connection& server, v1::Blobs::Stub& stub, const v1::Blob& blob,
                uint64_t sent, const std::stop_token& stop)
      : call_(server, stop), sent_(sent) {
    const auto answer = std::make_shared<std::promise<Clock::time_point>>();
    answered_ = answer->get_future();
    // If the connection has failed, the Put will say so.
    stub.async()->Stat(call_.context(), &blob, &status_,
                       [answer](const grpc::Status&) { answer->set_value(Clock::now()); });
  }
  UploadReceipt(const UploadReceipt&) = delete;
  UploadReceipt& operator=(const UploadReceipt&) = delete;
  ~UploadReceipt() {
    if (!answered_.valid()) return;
    call_.context()->TryCancel();
    answered_.wait();
  }

  // Waits for the answer. Returns false if someone else has delivered the blob meanwhile.
  bool Await(TransferWindow& window) {
    window.Observe(sent_, answered_.get());
    return !status_.complete();
  }

 private:
  StoppableCall call_;
  uint64_t sent_;
  v1::BlobStatus status_;
  std::future<Clock::time_point> answered_;
};

// A download's window is fixed when its socket opens. From this size on, gRPC's own is as safe.
constexpr uint64_t kGrpcWindowBytes = 4 << 20;

// Reads the rest of the blob, and returns how the call ended. Returns nothing instead, with
// `window_bytes` raised, once the link has proved much faster than that window allows.
std::optional<grpc::Status> ReadWithinWindow(const Connection& server, const v1::Blob& blob,
                                             BlobReceiver& receiver, uint64_t& window_bytes,
                                             const TransferOptions& options) {
  using namespace std::chrono_literals;
  const bool limited =
      window_bytes < kGrpcWindowBytes && blob.size() - receiver.received() > 2 * window_bytes;
  const Connection connection =
      limited ? server.WithWindow(static_cast<int>(window_bytes)) : server;
  v1::GetBlobRequest request;
  *request.mutable_blob() = blob;
  request.set_offset(receiver.received());
  const StoppableCall call(connection, options.stop);
  const auto stub = v1::Blobs::NewStub(connection.channel());
  const auto reader = stub->Get(call.context(), request);
  // The clock starts with the first chunk, since the server first checks what lies before it.
  std::optional<TransferWindow> fitting;
  Clock::time_point measured;
  for (v1::BlobChunk chunk; reader->Read(&chunk);) {
    receiver.Write(chunk.data());
    options.progress(receiver.received());
    const auto now = Clock::now();
    if (!fitting) {
      fitting.emplace(receiver.received(), now);
      measured = now + 100ms;
    }
    fitting->Observe(receiver.received(), now);
    // Each new call repeats that check, so only a large gain is worth one.
    if (limited && now > measured && fitting->bytes() >= 3 * window_bytes &&
        blob.size() - receiver.received() > fitting->bytes()) {
      window_bytes = fitting->bytes();
      call.context()->TryCancel();
      return std::nullopt;
    }
  }
  return reader->Finish();
}

}  // namespace

void UploadBlob(const Connection& server, const v1::Blob& blob, const fs::path& path,
                const TransferOptions& options) {
  const auto stub = v1::Blobs::NewStub(server.channel());
  v1::BlobStatus status;
  server.Require(stub->Stat(StoppableCall(server, options.stop).context(), blob, &status));
  if (status.complete()) return;

  const File file(path, O_RDONLY);
  const uint64_t resumed_from = status.received();
  uint64_t done = resumed_from;
  file.Seek(done);
  const StoppableCall call(server, options.stop);
  const auto writer = stub->Put(call.context(), &status);
  v1::PutBlobRequest request;
  *request.mutable_blob() = blob;
  request.set_offset(done);
  TransferWindow window(done, Clock::now());
  // A receipt follows each half of the window, so the link stays busy while the older is awaited.
  std::deque<UploadReceipt> receipts;
  uint64_t asked_at = done;
  std::vector<char> buffer;
  do {
    if (done - asked_at >= window.bytes() / 2) {
      receipts.emplace_back(server, *stub, blob, done, options.stop);
      asked_at = done;
    }
    if (receipts.size() == 2) {
      if (!receipts.front().Await(window)) return;
      receipts.pop_front();
    }
    buffer.resize(std::min<uint64_t>((window.bytes() + 1) / 2, 1 << 20));
    request.set_data(file.Read(buffer));
    done += request.data().size();
    options.progress(done);
  } while (writer->Write(request) && !request.data().empty());
  writer->WritesDone();
  const grpc::Status outcome = writer->Finish();
  if (request.data().empty() && done != blob.size()) {
    Fail(ErrorKind::kDamaged, "{} changed while it was being sent", path.string());
  }
  // The fault may be in the bytes kept from before, which the server has now thrown away.
  if (outcome.error_code() == grpc::DATA_LOSS && resumed_from > 0) {
    UploadBlob(server, blob, path, options);
  } else {
    server.Require(outcome);
  }
}

void DownloadBlob(const Connection& server, const v1::Blob& blob, const fs::path& partial,
                  const fs::path& destination, const TransferOptions& options) {
  BlobReceiver receiver(blob, partial);
  const uint64_t resumed_from = receiver.received();
  uint64_t window_bytes = TransferWindow::kLeast;
  std::optional<grpc::Status> status;
  while (!status) status = ReadWithinWindow(server, blob, receiver, window_bytes, options);
  if (!status->ok() && KindOf(status->error_code()) != ErrorKind::kUnreachable) fs::remove(partial);
  server.Require(*status);
  try {
    receiver.Commit(destination);
  } catch (const Error& error) {
    // The server found its copy sound, so the fault was in the bytes kept from before.
    if (error.kind() != ErrorKind::kDamaged || resumed_from == 0) throw;
    DownloadBlob(server, blob, partial, destination, options);
  }
}

}  // namespace muster
