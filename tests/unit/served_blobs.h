// A file of random bytes, and a blob service on loopback to move it to and from.
#pragma once

#include <random>

#include "common/rpc/blob_client.h"
#include "common/rpc/blob_service.h"
#include "tests/unit/testing.h"

namespace muster {

class ServedBlobs : public testing::Test {
 protected:
  explicit ServedBlobs(size_t size) : bytes(size, '\0') {
    std::mt19937 random(1);
    for (char& byte : bytes) byte = static_cast<char>(random());
    blob = DescribeFile(scratch.Write("original", bytes));
  }

  Connection Connect(const std::string& token = "abc") const {
    return Connection::ToCoordinator({server.address().ToString(), token, authority.certificate});
  }
  void Upload(const TransferOptions& options) const {
    UploadBlob(Connect(), blob, scratch / "original", options);
  }
  void Download(const TransferOptions& options = {}) const {
    DownloadBlob(Connect(), blob, scratch / "partial", scratch / "copy", options);
  }

  Scratch scratch;
  std::string bytes;
  v1::Blob blob;
  BlobStore store{scratch / "store"};
  KeyPair authority = MakeAuthority("seed");
  Gate gate = Gate::OneOf([] { return std::vector<std::string>{"abc"}; });
  BlobService service{store, gate, gate};
  RpcServer server{{"127.0.0.1", 0}, IssueCertificate(authority, kCoordinatorName), {&service}};
};

}  // namespace muster
