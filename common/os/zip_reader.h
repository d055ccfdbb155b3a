// Opens a ZIP archive, and tells damage in it from a failure of the system.
#pragma once

#include <zip.h>

#include <cerrno>
#include <memory>
#include <string>

#include "common/base/error.h"
#include "common/os/files.h"

namespace muster {

// Every call throws kSystem for an error that may pass, so a failure that it returns is damage.
class ZipReader {
 public:
  using Entry = std::unique_ptr<zip_file_t, int (*)(zip_file_t*)>;

  explicit ZipReader(const fs::path& path) : name_(path.string()) {
    // Not zip_open, which puts codes of its own in errno.
    zip_error_t error{};
    errno = 0;
    zip_source_t* source = zip_source_file_create(path.c_str(), 0, ZIP_LENGTH_TO_END, &error);
    if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    if (zip_) return;
    zip_source_free(source);
    RequireOnlyDamage(error);
  }

  // Null if the archive is damaged.
  zip_t* get() const { return zip_.get(); }

  // Null if the entry is damaged.
  Entry Open(uint64_t index) const {
    errno = 0;
    Entry entry(zip_fopen_index(get(), index, 0), zip_fclose);
    if (!entry) RequireOnlyDamage(*zip_get_error(get()));
    return entry;
  }

  // Returns the number of bytes read, or -1 if the entry is damaged.
  int64_t Read(const Entry& entry, char* bytes, uint64_t size) const {
    errno = 0;
    const int64_t count = zip_fread(entry.get(), bytes, size);
    if (count != static_cast<int64_t>(size)) RequireOnlyDamage(*zip_file_get_error(entry.get()));
    return count;
  }

 private:
  // libzip reports a read that fails partway as an early end, and only errno keeps the cause.
  void RequireOnlyDamage(const zip_error_t& error) const {
    const int code = zip_error_code_zip(&error);
    if (errno == ENOENT) errno = 0;  // Converting a date looks for time zone files.
    if (zip_error_system_type(&error) == ZIP_ET_SYS && zip_error_code_system(&error) != 0)
      errno = zip_error_code_system(&error);
    if (code == ZIP_ER_NOENT) errno = ENOENT;
    if (code == ZIP_ER_MEMORY) errno = ENOMEM;
    // A damaged offset makes libzip seek to a place that no file has.
    const bool bad_offset = errno == EINVAL || errno == EFBIG || errno == EOVERFLOW;
    if (errno != 0 && !bad_offset) FailSystem("read the archive", name_);
  }

  std::string name_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

}  // namespace muster
