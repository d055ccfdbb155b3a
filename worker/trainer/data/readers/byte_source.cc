#include "worker/trainer/data/readers/byte_source.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/process.h"

namespace muster {
namespace {

std::optional<Compression> CompressionOf(std::string_view start) {
  using enum Compression;
  if (start.starts_with("\x1f\x8b")) return kGzip;
  // pzstd starts with a frame that is to be skipped.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("P*M\x18")) return kZstd;
  if (start.starts_with("BZh") && start.size() > 10 && start.substr(4).starts_with("1AY&SY"))
    return kBzip2;
  if (start.starts_with("\x04\x22\x4d\x18")) return kLz4;
  return start.starts_with("\3757zXZ") ? std::optional(kXz) : std::nullopt;
}

}  // namespace

const ArrowModule& Arrow() {
  static const ArrowModule kModule = [] {
    const fs::path path = SiblingProgram("muster-arrow.so");
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (module == nullptr)
      Fail(ErrorKind::kSystem,
           "can't read tables or compressed files without {} ({}); build or install it",
           path.string(), dlerror());
    return ArrowModule{
        reinterpret_cast<decltype(&MusterReadArrow)>(dlsym(module, "MusterReadArrow")),
        reinterpret_cast<decltype(&MusterDecompress)>(dlsym(module, "MusterDecompress")),
        reinterpret_cast<decltype(&MusterSplitRecord)>(dlsym(module, "MusterSplitRecord"))};
  }();
  return kModule;
}

ByteSource::ByteSource(const NamedPath& file) : name_(file.name), file_(file.path, O_RDONLY) {
  // A pipe can't be read twice, and is taken as it is.
  if (!fs::is_regular_file(file.path)) return;
  if (const auto compression = CompressionOf(file_.Read(std::span(buffer_).first(16))))
    Arrow().decompress(file.path.c_str(), *compression, decompress_);
  file_.Seek(0);
}

std::string_view ByteSource::Next() {
  if (!decompress_) return file_.Read(buffer_);
  try {
    return {buffer_.data(), decompress_(buffer_)};
  } catch (const Error& error) {
    FailInvalid("{}: {}", name_, Printable(error.what()));
  }
}

}  // namespace muster
