#include "common/rpc/blob_service.h"

#include <spdlog/spdlog.h>

#include <thread>

#include "common/base/waiting.h"
#include "common/rpc/wire.h"

namespace muster {
namespace {

// All ranks send a checkpoint's index at once, so a short wait usually finds the blob there.
// Returns null if it does.
std::unique_ptr<BlobReceiver> AwaitTurn(const BlobStore& store, const v1::Blob& blob) {
  using namespace std::chrono_literals;
  for (const auto deadline = Clock::now() + 2s; !store.Has(blob);
       std::this_thread::sleep_for(2ms)) {
    try {
      return std::make_unique<BlobReceiver>(blob, BlobReceiver::PartialPath(store, blob));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable || Clock::now() > deadline) throw;
    }
  }
  return nullptr;
}

}  // namespace

grpc::Status BlobService::Stat(grpc::ServerContext* context, const v1::Blob* blob,
                               v1::BlobStatus* status) {
  return writers_.Serve(*context, [&] {
    // Checking the hash lets an upload repair a damaged copy.
    status->set_complete(store_.Reuse(*blob));
    std::error_code error;
    const uint64_t received = fs::file_size(BlobReceiver::PartialPath(store_, *blob), error);
    status->set_received(error || received > blob->size() ? 0 : received);
  });
}

grpc::Status BlobService::Get(grpc::ServerContext* context, const v1::GetBlobRequest* request,
                              grpc::ServerWriter<v1::BlobChunk>* writer) {
  return readers_.Serve(*context, [&] {
    const v1::Blob& blob = request->blob();
    if (repair_ && !store_.Has(blob)) repair_(blob);
    uint64_t position = 0;
    v1::BlobChunk chunk;
    // The part before the offset is read too, so that damage there is found at its source.
    const auto condition = store_.Read(blob, kBlobChunkBytes, [&](std::string_view bytes) {
      const uint64_t skip = request->offset() - std::min(request->offset(), position);
      position += bytes.size();
      if (skip >= bytes.size()) return;
      chunk.set_data(bytes.substr(skip));
      if (!writer->Write(chunk)) Fail(ErrorKind::kUnreachable, "the reader left");
    });
    if (condition == BlobStore::Condition::kSound) return;
    if (condition == BlobStore::Condition::kMissing)
      Fail(ErrorKind::kNotFound, "blob {:.12} is missing", blob.sha256());
    spdlog::warn("set aside a damaged copy of {}", store_.PathOf(blob).string());
    // The reader has had the bad bytes. Its next try finds that out, and starts again.
    if (repair_ && repair_(blob))
      Fail(ErrorKind::kUnreachable, "blob {:.12} was damaged, and has been repaired",
           blob.sha256());
    Fail(ErrorKind::kDamaged, "blob {:.12} is damaged", blob.sha256());
  });
}

grpc::Status BlobService::Put(grpc::ServerContext* context,
                              grpc::ServerReader<v1::PutBlobRequest>* reader,
                              v1::BlobStatus* status) {
  return writers_.Serve(*context, [&] {
    v1::PutBlobRequest request;
    if (!reader->Read(&request)) FailInvalid("the upload is empty");
    const v1::Blob blob = request.blob();
    const std::unique_ptr<BlobReceiver> receiver = AwaitTurn(store_, blob);
    if (!receiver) {
      while (reader->Read(&request)) continue;
      status->set_complete(true);
      return;
    }
    if (request.offset() != receiver->received()) {
      Fail(ErrorKind::kUnreachable, "another upload of blob {:.12} came between", blob.sha256());
    }
    do {
      receiver->Write(request.data());
    } while (reader->Read(&request));
    receiver->Commit(store_.PathOf(blob));
    store_.NoteSound(blob);
    status->set_complete(true);
  });
}

}  // namespace muster
