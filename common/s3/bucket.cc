#include "common/s3/bucket.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

#include "common/base/error.h"
#include "common/os/process.h"

namespace muster {

std::shared_ptr<Bucket> Bucket::Open(const std::string& name) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<Bucket>> buckets;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Bucket>& bucket = buckets[name];
  if (bucket) return bucket;
  const fs::path path = SiblingProgram("muster-s3.so");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    Fail(ErrorKind::kSystem,
         "can't use s3:// without {} ({}); a full build has it, and `scripts/build --jobctl` "
         "doesn't",
         path.string(), dlerror());
  }
  reinterpret_cast<decltype(&MusterOpenBucket)>(dlsym(module, "MusterOpenBucket"))(name, bucket);
  return bucket;
}

}  // namespace muster
