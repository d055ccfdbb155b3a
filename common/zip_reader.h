// Opens a ZIP archive, and tells damage in it from a failure of the system.
#pragma once

#include <zip.h>

#include <cerrno>
#include <memory>
#include <string>

#include "common/error.h"
#include "common/files.h"

namespace muster {

// Callers may take a failure for damage only if this class hasn't thrown kSystem for it.
class ZipReader {
 public:
  using Entry = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

  explicit ZipReader(const fs::path& path) : name_(path.string()) {
    zip_error_t error{};
    source_.reset(zip_source_file_create(path.c_str(), 0, ZIP_LENGTH_TO_END, &error));
    if (!source_) FailWith(error);
    zip_.reset(zip_open_from_source(source_.get(), ZIP_RDONLY, &error));
    if (zip_) {
      zip_source_keep(source_.get());  // The archive has taken one reference.
    } else {
      RequireOnlyDamage(error);
    }
  }

  // Null if the archive is damaged.
  zip_t* get() const { return zip_.get(); }

  // Null if the entry is damaged.
  Entry Open(uint64_t index) const {
    Entry entry(zip_fopen_index(get(), index, 0), zip_fclose);
    if (!entry) RequireOnlyDamage(*zip_get_error(get()));
    return entry;
  }

  // Returns the number of bytes read, or -1 if the entry is damaged.
  int64_t Read(const Entry& entry, char* bytes, uint64_t size) const {
    const int64_t count = zip_fread(entry.get(), bytes, size);
    if (count != static_cast<int64_t>(size)) RequireOnlyDamage(*zip_file_get_error(entry.get()));
    return count;
  }

 private:
  static bool IsSystems(const zip_error_t& error) {
    const int code = zip_error_code_zip(&error);
    const int cause = zip_error_code_system(&error);
    // A damaged offset makes libzip seek to a place that no file has.
    if (code == ZIP_ER_SEEK && (cause == EINVAL || cause == EFBIG || cause == EOVERFLOW))
      return false;
    return code == ZIP_ER_MEMORY || code == ZIP_ER_NOENT ||
           zip_error_system_type(&error) == ZIP_ET_SYS;
  }

  void RequireOnlyDamage(const zip_error_t& error) const {
    if (IsSystems(error)) FailWith(error);
    // libzip reports a read that fails partway as an early end, but the source keeps the cause.
    if (const zip_error_t& cause = *zip_source_error(source_.get()); IsSystems(cause))
      FailWith(cause);
  }

  [[noreturn]] void FailWith(const zip_error_t& error) const {
    zip_error_t copy{};
    zip_error_init(&copy);
    zip_error_set(&copy, zip_error_code_zip(&error), zip_error_code_system(&error));
    const std::string cause = zip_error_strerror(&copy);
    zip_error_fini(&copy);
    Fail(ErrorKind::kSystem, "can't read the archive {}: {}", name_, cause);
  }

  std::string name_;
  std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> source_{nullptr, zip_source_free};
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

}  // namespace muster
