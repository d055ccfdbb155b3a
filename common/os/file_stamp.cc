#include "common/os/file_stamp.h"

#include <sys/stat.h>

#include <ctime>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/os/contents.h"

namespace muster {
namespace {

bool IsWorthRemembering(const fs::path& path) {
  struct stat file{};
  // Some file systems count time in steps of two seconds, and would hide a write in the same step.
  return stat(path.c_str(), &file) == 0 && file.st_size >= 1 << 24 &&
         std::time(nullptr) - file.st_ctim.tv_sec > 2;
}

fs::path NoteOn(const fs::path& path) {
  Sha256 name;
  name.Update(fs::canonical(path).string());
  return UserFolder("XDG_CACHE_HOME", ".cache") / "muster" / "hashes" / name.Finish();
}

}  // namespace

std::string StampOf(const fs::path& path) {
  struct stat file{};
  if (stat(path.c_str(), &file) != 0) return "";
  return std::format("{} {} {} {}.{} {}.{} ", file.st_dev, file.st_ino, file.st_size,
                     file.st_mtim.tv_sec, file.st_mtim.tv_nsec, file.st_ctim.tv_sec,
                     file.st_ctim.tv_nsec);
}

std::string RememberedSha256(const fs::path& path) {
  const std::string stamp = StampOf(path);
  if (!IsWorthRemembering(path)) return Sha256OfFile(path);
  std::string sha256;
  try {
    const fs::path note = NoteOn(path);
    const std::string known = fs::exists(note) ? ReadFile(note) : "";
    if (known.starts_with(stamp) && IsHex(known.substr(stamp.size()), 64))
      return known.substr(stamp.size());
    sha256 = Sha256OfFile(path);
    MakeFolder(note.parent_path());
    WriteFileAtomically(note, stamp + sha256);
  } catch (const std::runtime_error&) {
    if (sha256.empty()) return Sha256OfFile(path);
  }
  return sha256;
}

}  // namespace muster
