#include "worker/launcher/working_folder.h"

#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "common/base/text.h"
#include "common/os/file_stamp.h"
#include "common/records/records.h"
#include "worker/launcher/event_files.h"

namespace muster {
namespace {

constexpr size_t kMostUnkeptNames = 100;

// Ends with a slash, or is empty for the top.
std::string AsPrefix(const std::string& path) {
  const std::string normal = (fs::path(path) / "").lexically_normal();
  return normal == "." || normal == "./" ? "" : normal;
}

bool MatchesOutput(const std::string& output, const std::string& name) {
  std::string pattern = AsPrefix(output);
  if (pattern.empty()) return true;
  pattern.pop_back();
  const bool any_depth = absl::StrReplaceAll({{"**/", "*"}, {"**", "*"}}, &pattern) > 0;
  return (name + "/").starts_with(AsPrefix(output)) ||
         fnmatch(pattern.c_str(), name.c_str(), FNM_LEADING_DIR | (any_depth ? 0 : FNM_PATHNAME)) ==
             0;
}

bool IsCache(const fs::path& path) {
  std::error_code error;
  return path.filename().string().starts_with('.') || path.filename() == "__pycache__" ||
         fs::exists(path / "pyvenv.cfg", error);
}

}  // namespace

WorkingFolder::WorkingFolder(fs::path folder, const JobSettings& settings)
    : folder_(std::move(folder)),
      saves_(AsPrefix(settings.checkpoint.folder)),
      outputs_(settings.program.outputs) {}

bool WorkingFolder::IsForResults(const fs::path& name) const {
  const auto overlaps = [prefix = AsPrefix(name)](const std::string& other) {
    return !other.empty() && (prefix.starts_with(other) || other.starts_with(prefix));
  };
  return overlaps(saves_) || std::ranges::any_of(outputs_, [&](const std::string& output) {
           return overlaps(AsPrefix(output)) ||
                  (!AsPrefix(output).empty() && MatchesOutput(output, name));
         });
}

void WorkingFolder::NoteStart() { start_ = Walk(/*everywhere=*/true); }

std::map<std::string, std::string> WorkingFolder::Walk(bool everywhere) const {
  std::map<std::string, std::string> stamps;
  // The program may remove a folder while we are in it; the next walk sees the rest.
  std::error_code error;
  for (auto entry = fs::recursive_directory_iterator(
           folder_, fs::directory_options::skip_permission_denied, error);
       !error && entry != end(entry); entry.increment(error)) {
    std::error_code gone;
    if (!everywhere && IsCache(entry->path())) {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink(gone) || entry->is_regular_file(gone)) {
      stamps[entry->path().lexically_relative(folder_)] =
          entry->is_symlink(gone) ? "link" : StampOf(entry->path());
    }
  }
  return stamps;
}

bool WorkingFolder::IsWritten(const std::string& name, const std::string& stamp) const {
  return !start_.contains(name) || start_.at(name) != stamp;
}

bool WorkingFolder::IsOutput(const std::string& name) const {
  return std::ranges::any_of(
      outputs_, [&](const std::string& output) { return MatchesOutput(output, name); });
}

WorkingFolder::News WorkingFolder::Look() const {
  News news;
  for (const auto& [name, stamp] : Walk(/*everywhere=*/false)) {
    if (!IsWritten(name, stamp) || stamp == "link") continue;
    if (IsEventFile(name)) {
      news.event_files.push_back(folder_ / name);
    } else if (!name.starts_with(saves_) && !IsOutput(name)) {
      news.unkept.push_back(name);
      std::error_code gone;
      if (fs::file_size(folder_ / name, gone) >= 10'000'000 && !gone) news.large_unkept = name;
    }
  }
  return news;
}

void WorkingFolder::Gather(int rank, const CheckpointFolder& checkpoint, const fs::path& scratch,
                           const BlobStore& store, v1::Result& result) const {
  std::vector<std::string> names;
  for (const auto& [name, stamp] : Walk(/*everywhere=*/true)) {
    // A link from the start is the setup's, and may lead to a whole environment.
    if (!IsOutput(name) || (stamp == "link" && !IsWritten(name, stamp))) continue;
    if (fs::is_directory(folder_ / name)) {
      for (const std::string& inner : ListFolder(folder_ / name).names)
        names.push_back(std::format("{}/{}", name, inner));
    } else if (fs::is_regular_file(folder_ / name) &&
               (name.starts_with(saves_) ? checkpoint.Owns(name.substr(saves_.size()))
                                         : rank == 0 || IsWritten(name, stamp))) {
      names.push_back(name);
    }
  }
  for (const std::string& output : outputs_) {
    if (std::ranges::any_of(names, std::bind_front(MatchesOutput, output)))
      result.add_found_outputs(output);
  }
  for (size_t first = 0; first < names.size(); first += kMaxFolderFiles) {
    const auto piece =
        std::span(names).subspan(first, std::min(kMaxFolderFiles, names.size() - first));
    *result.add_outputs() =
        MakeFile(OutputsArchiveName(rank, static_cast<int>(first / kMaxFolderFiles)),
                 PackIntoStore({folder_, {piece.begin(), piece.end()}}, scratch, store));
  }
  const News news = Look();
  for (const std::string& name : news.unkept | std::views::take(kMostUnkeptNames))
    result.add_unkept(Printable(name.substr(0, 200)));
}

}  // namespace muster
