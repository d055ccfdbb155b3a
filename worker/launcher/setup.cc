#include "worker/launcher/setup.h"

#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/base/error.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/os/contents.h"
#include "common/os/folder_listing.h"
#include "worker/launcher/user_program.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

std::string PatternOf(const std::string& word) {
  std::string pattern = fs::path(word).lexically_normal();
  if (pattern.ends_with('/')) pattern.pop_back();
  return pattern == "." ? "*" : pattern;
}

// Those that the text names, those that they name in turn, as a script names its requirements, and
// setup.files.
std::set<std::string> FilesOfSetup(const ProgramSettings& program, const fs::path& working) {
  const std::vector<std::string> all = ListFolder(working).names;
  std::set<std::string> files;
  std::set<std::string> seen;
  std::vector<std::string> texts = {program.setup};
  const auto take = [&](const std::string& word) {
    const std::string pattern = PatternOf(word);
    if (!seen.insert(pattern).second) return;
    for (const std::string& name : all) {
      if (name.ends_with('/') ||
          fnmatch(pattern.c_str(), name.c_str(), FNM_PATHNAME | FNM_LEADING_DIR) != 0 ||
          !files.insert(name).second)
        continue;
      const bool lists_others = name.ends_with(".sh") || name.ends_with(".txt") ||
                                name.ends_with(".yml") || name.ends_with(".yaml");
      if (name == pattern && lists_others && fs::file_size(working / name) < 1 << 16)
        texts.push_back(ReadFile(working / name));
    }
  };
  std::ranges::for_each(program.setup_files, take);
  while (!texts.empty()) {
    const std::string text = std::move(texts.back());
    texts.pop_back();
    for (const std::string& line : Split(text, "\n")) {
      if (line.starts_with('#')) continue;
      std::vector<std::string> words =
          absl::StrSplit(line, absl::ByAnyChar(" \t\"'=;&|<>()[]`"), absl::SkipEmpty());
      // At a line's start, a dot is the shell's `source`.
      if (!words.empty() && words[0] == ".") words.erase(words.begin());
      std::ranges::for_each(words, take);
    }
  }
  return files;
}

std::string VersionOf(const std::string& text, const std::set<std::string>& files,
                      const fs::path& working) {
  Sha256 hash;
  hash.Update(text);
  for (const std::string& name : files)
    hash.Update('\0' + name + '\0' + Sha256OfFile(working / name));
  return hash.Finish().substr(0, 16);
}

File Locked(const fs::path& path, int how) {
  File file(path, O_RDWR | O_CREAT);
  if (TEMP_FAILURE_RETRY(flock(file.descriptor(), how)) != 0) FailSystem("lock", path.string());
  return file;
}

fs::path Beside(const fs::path& folder, const char* suffix) { return folder.string() + suffix; }

}  // namespace

Setup::Setup(const ProgramSettings& program, const fs::path& root, const fs::path& working)
    : text_(program.setup),
      working_(working),
      files_(FilesOfSetup(program, working)),
      folder_(root / VersionOf(text_, files_, working)) {}

int Setup::Make(Variables variables) {
  MakeFolder(folder_.parent_path());
  in_use_ = Locked(Beside(folder_, ".use"), LOCK_SH);
  fs::last_write_time(Beside(folder_, ".use"), fs::file_time_type::clock::now());
  const File making = Locked(Beside(folder_, ".lock"), LOCK_EX);
  if (fs::exists(Beside(folder_, ".done")) && fs::exists(folder_)) return 0;
  RemoveUnused();
  fs::remove(Beside(folder_, ".done"));
  fs::remove_all(folder_);
  MakeFolder(folder_);
  for (const std::string& name : files_) {
    MakeFolder((folder_ / name).parent_path());
    fs::copy_file(working_ / name, folder_ / name);
  }
  variables["PWD"] = variables["MUSTER_SETUP_DIR"] = folder_;
  UserProgram shell({"/bin/sh", "-ec", text_}, folder_, variables);
  std::optional<int> status;
  while (!(status = shell.Poll())) std::this_thread::sleep_for(10ms);
  if (*status != 0) return *status;
  // After a power cut, the mark must not vouch for files that never reached the disk.
  if (syncfs(making.descriptor()) != 0) FailSystem("sync", folder_.string());
  WriteFileAtomically(Beside(folder_, ".done"), "");
  return 0;
}

void Setup::RemoveUnused() const {
  for (const auto& entry : fs::directory_iterator(folder_.parent_path())) {
    const fs::path use = Beside(entry.path(), ".use");
    if (!fs::exists(use) || fs::file_time_type::clock::now() - fs::last_write_time(use) < 14 * 24h)
      continue;
    const File lock(use, O_RDWR);
    if (!lock.TryLock()) continue;
    fs::remove(Beside(entry.path(), ".done"));
    std::error_code ignored;
    fs::remove_all(entry.path(), ignored);
  }
}

void Setup::LinkInto(const fs::path& working,
                     const std::function<bool(const fs::path&)>& writes) const {
  for (auto entry = fs::recursive_directory_iterator(folder_); entry != end(entry); ++entry) {
    const fs::path name = entry->path().lexically_relative(folder_);
    const fs::path target = working / name;
    const bool is_folder = entry->is_directory() && !entry->is_symlink();
    const bool is_there = fs::exists(fs::symlink_status(target));
    if (is_folder &&
        (is_there ? fs::is_directory(target) : writes(name) || fs::is_empty(entry->path()))) {
      MakeFolder(target);
      continue;
    }
    entry.disable_recursion_pending();
    if (is_there) continue;
    if (entry->is_regular_file() && writes(name)) {
      fs::copy_file(entry->path(), target);
    } else {
      fs::create_symlink(entry->path(), target);
    }
  }
}

bool Setup::IsOwnLink(const fs::path& path) const {
  std::error_code error;
  return fs::read_symlink(path, error).string().starts_with(folder_.string() + "/");
}

void Setup::AddTo(Variables& variables) const {
  variables["MUSTER_SETUP_DIR"] = folder_;
  for (const fs::path& each : std::set<fs::path>(fs::directory_iterator(folder_), {})) {
    if (!fs::is_directory(each) ||
        !(fs::exists(each / "pyvenv.cfg") || fs::exists(each / "conda-meta")))
      continue;
    variables.try_emplace("PATH", SearchPath());
    variables["PATH"] = std::format("{}/bin:{}", each.string(), variables["PATH"]);
  }
}

}  // namespace muster
