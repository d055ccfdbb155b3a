#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// A bucket of S3, or of a server that speaks its protocol. Every failure throws kSystem, since none
// shows that an object is damaged. Thread-safe.
class Bucket {
 public:
  struct Entry {
    std::string name;  // Without its folder.
    bool is_folder = false;
    uint64_t size = 0;
    int64_t time = 0;  // Changes when it is written.
  };

  // The server, the region and the keys come from the usual AWS variables and files.
  static std::shared_ptr<Bucket> Open(const std::string& name);

  virtual ~Bucket() = default;

  // Empty if there is no such folder.
  virtual std::vector<Entry> List(const std::string& folder) = 0;
  // Returns false if there is no such object.
  virtual bool Read(const std::string& key, const std::function<void(std::string_view)>& take) = 0;
  // `next` gives the bytes, and then an empty piece. If it throws, the key stays as it was.
  virtual void Write(const std::string& key, const std::function<std::string_view()>& next) = 0;
  virtual void Remove(const std::string& key) = 0;
};

// All that muster-s3.so offers.
extern "C" void MusterOpenBucket(const std::string& name, std::shared_ptr<Bucket>& bucket);

}  // namespace muster
