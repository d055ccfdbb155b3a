#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster {

struct Address {
  std::string host;  // A name or a number; IPv6 without its brackets.
  int port = 0;

  static Address Parse(std::string_view text);  // HOST:PORT
  std::string ToString() const;
  bool IsLoopback() const {
    return host == "localhost" || host == "::1" ||
           (host.starts_with("127.") && host.find_first_not_of("0123456789.") == std::string::npos);
  }
};

// s3://BUCKET/FOLDER.
struct S3Address {
  std::string bucket;
  std::string folder;  // With no slash at either end; empty for the bucket's top.
};

// Absent if the text doesn't start with s3://. Throws if the rest isn't a bucket and a folder.
std::optional<S3Address> ParseS3Address(std::string_view text);

// This machine's address on the route to `peer`. Nothing is sent.
std::string LocalHostToward(const Address& peer);

}  // namespace muster
