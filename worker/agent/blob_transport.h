#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

#include "common/blobs/blob_store.h"

namespace muster {

// One try at moving a blob between this worker's store and another. Throws as
// common/rpc/blob_client.h.
class BlobTransport {
 public:
  static constexpr const char* kCoordinator = "";

  virtual ~BlobTransport() = default;
  // `address` is a worker's, or kCoordinator.
  virtual void Download(const std::string& address, const v1::Blob& blob,
                        const std::stop_token& stop,
                        const std::function<void(uint64_t)>& progress) = 0;
  // To the coordinator.
  virtual void Upload(const v1::Blob& blob, const std::stop_token& stop) = 0;
};

}  // namespace muster
