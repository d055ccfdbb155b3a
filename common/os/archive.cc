#include "common/os/archive.h"

#include <fcntl.h>
#include <zip.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/zip_reader.h"

namespace muster {
namespace {

constexpr uint32_t kRunnable = 0100 << 16;  // Unix modes are an entry's upper 16 bits.

constexpr int64_t kMaxArchiveDepth = 64;  // Twice what ListFolder allows.

// Entries may be made to overlap, so that a small archive holds one large file many times over.
void RequireNoOverlap(zip_t* zip, const fs::path& archive) {
  uint64_t left = File(archive, O_RDONLY).Size();
  zip_stat_t about{};
  for (uint64_t index = 0; zip_stat_index(zip, index, 0, &about) == 0; ++index) {
    const uint64_t size = std::max(about.size, about.comp_size);
    if (size > left) {
      Fail(ErrorKind::kDamaged,
           "the archive {} is compressed or damaged: its files are larger than it is",
           archive.string());
    }
    left -= size;
  }
}

// No CRC covers a name. Writing one that no folder could hold would fail as a passing error does.
void RequirePossibleNames(const std::vector<std::string>& names, const fs::path& archive) {
  std::set<fs::path> folders;
  for (const std::string& name : names) {
    fs::path folder = fs::path(name).lexically_normal().parent_path();
    while (!folder.empty() && folders.insert(folder).second) folder = folder.parent_path();
  }
  const auto too_long = [](const fs::path& part) { return part.native().size() > NAME_MAX; };
  for (const std::string& name : names) {
    const fs::path path(name);
    const bool is_folder_too = !name.ends_with('/') && (path.filename() == "." ||
                                                        folders.contains(path.lexically_normal()));
    if (is_folder_too || std::ranges::any_of(path, too_long)) {
      Fail(ErrorKind::kDamaged, "the archive {} is damaged: no file can have the name {}",
           archive.string(), Quoted(name));
    }
  }
}

void ExtractFile(const ZipReader& zip, uint64_t index, const fs::path& path) {
  uint32_t attributes = 0;
  zip_stat_t about{};
  zip_file_get_external_attributes(zip.get(), index, 0, nullptr, &attributes);
  const ZipReader::Entry entry = zip.Open(index);
  // Stored entries only, so that a small archive can't fill a disk.
  if (!entry || zip_stat_index(zip.get(), index, 0, &about) != 0 ||
      about.comp_method != ZIP_CM_STORE)
    Fail(ErrorKind::kDamaged, "{} is compressed or damaged in its archive", path.string());
  RequireRoom(path.parent_path(), about.size);
  AtomicFile file(path.parent_path(), (attributes & kRunnable) != 0 ? 0755 : 0644);
  std::string buffer(std::min<uint64_t>(about.size + 1, 1 << 20), 0);
  while (const int64_t count = zip.Read(entry, buffer.data(), buffer.size())) {
    if (count < 0) Fail(ErrorKind::kDamaged, "{} is damaged in its archive", path.string());
    file.Write(std::string_view(buffer).substr(0, count));
  }
  file.Commit(path);
}

}  // namespace

void PackFolder(const FolderListing& listing, const fs::path& archive) {
  if (listing.names.empty()) {  // libzip would write no file at all.
    WriteFileAtomically(archive, "PK\5\6" + std::string(18, 0));
    return;
  }
  int code = 0;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip(
      zip_open(archive.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code), zip_discard);
  if (!zip)
    Fail(ErrorKind::kSystem, "can't make the archive {} (libzip's error {})", archive.string(),
         code);
  const auto require = [&](bool holds, const fs::path& what) {
    if (!holds)
      Fail(ErrorKind::kSystem, "can't pack {}: {}", what.string(), zip_strerror(zip.get()));
  };
  for (const std::string& name : listing.names) {
    const fs::path path = listing.root / name;
    int64_t index = -1;
    if (name.ends_with('/')) {
      index = zip_dir_add(zip.get(), name.c_str(), ZIP_FL_ENC_GUESS);
    } else if (zip_source_t* source =
                   zip_source_file(zip.get(), path.c_str(), 0, ZIP_LENGTH_TO_END)) {
      index = zip_file_add(zip.get(), name.c_str(), source, ZIP_FL_ENC_GUESS);
      if (index < 0) zip_source_free(source);
    }
    require(index >= 0, path);
    const bool runnable =
        (fs::status(path).permissions() & fs::perms::owner_exec) != fs::perms::none;
    const uint32_t mode = name.ends_with('/') ? 040755 : runnable ? 0100755 : 0100644;
    zip_file_set_external_attributes(zip.get(), index, 0, ZIP_OPSYS_UNIX, mode << 16);
    zip_file_set_dostime(zip.get(), index, 0, 0x21, 0);  // The format's first day.
    zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0);
  }
  require(zip_close(zip.get()) == 0, listing.root);
  [[maybe_unused]] const zip_t* freed_by_closing = zip.release();
}

std::vector<std::string> UnpackArchive(const fs::path& archive, const fs::path& folder,
                                       bool replace) {
  const ZipReader zip(archive);
  if (zip.get() == nullptr)
    Fail(ErrorKind::kDamaged, "the archive {} is damaged or cut short", archive.string());
  std::vector<std::string> names;
  for (int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index) {
    const char* raw = zip_get_name(zip.get(), index, ZIP_FL_ENC_RAW);
    const std::string& name = names.emplace_back(raw == nullptr ? "" : raw);
    if (!StaysInside(name))
      FailInvalid("the archive's {} would land outside the folder", Quoted(name));
    if (names.size() > kMaxFolderFiles)
      FailInvalid("the archive has over {} files", kMaxFolderFiles);
    if (std::ranges::count(name, '/') > kMaxArchiveDepth)
      FailInvalid("the archive's {} is over {} folders deep", Quoted(name), kMaxArchiveDepth);
    if (std::error_code error; !replace && !name.ends_with('/') && fs::exists(folder / name, error))
      Fail(ErrorKind::kRefused, "{} exists; choose another folder, or pass --force",
           Printable((folder / name).string()));
  }
  RequirePossibleNames(names, archive);
  RequireNoOverlap(zip.get(), archive);
  MakeFolder(folder);
  for (size_t index = 0; index < names.size(); ++index) {
    const fs::path path = folder / names[index];
    MakeFolder(path.parent_path());
    if (!names[index].ends_with('/')) ExtractFile(zip, index, path);
  }
  return names;
}

}  // namespace muster
