#pragma once

#include <utility>

#include "common/blobs/blob_store.h"
#include "common/rpc/server.h"
#include "proto/blobs.grpc.pb.h"

namespace muster {

// Serves a store, which must outlive it.
class BlobService final : public v1::Blobs::Service {
 public:
  // Tries to get a sound copy of a missing or damaged blob from elsewhere.
  using Repair = std::function<bool(const v1::Blob&)>;

  BlobService(const BlobStore& store, Gate readers, Gate writers, Repair repair = nullptr)
      : store_(store),
        readers_(std::move(readers)),
        writers_(std::move(writers)),
        repair_(std::move(repair)) {}

  grpc::Status Stat(grpc::ServerContext* context, const v1::Blob* blob,
                    v1::BlobStatus* status) override;
  grpc::Status Get(grpc::ServerContext* context, const v1::GetBlobRequest* request,
                   grpc::ServerWriter<v1::BlobChunk>* writer) override;
  grpc::Status Put(grpc::ServerContext* context, grpc::ServerReader<v1::PutBlobRequest>* reader,
                   v1::BlobStatus* status) override;

 private:
  const BlobStore& store_;
  Gate readers_;
  Gate writers_;
  Repair repair_;
};

}  // namespace muster
