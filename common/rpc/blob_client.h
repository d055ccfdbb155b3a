// One try at a transfer. After kUnreachable, another try goes on where this one stopped.
// A transfer queues about a second of data on the link, so other calls still get through.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>

#include "common/os/files.h"
#include "common/rpc/client.h"
#include "proto/job.pb.h"

namespace muster {

struct TransferOptions {
  std::stop_token stop;
  std::function<void(uint64_t done)> progress = [](uint64_t) {};
};

// Sends nothing if the server has the blob already.
void UploadBlob(const Connection& server, const v1::Blob& blob, const fs::path& path,
                const TransferOptions& options = {});

// The bytes gather in `partial`, and become `destination` once they match the hash.
void DownloadBlob(const Connection& server, const v1::Blob& blob, const fs::path& partial,
                  const fs::path& destination, const TransferOptions& options = {});

}  // namespace muster
