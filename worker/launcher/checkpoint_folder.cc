#include "worker/launcher/checkpoint_folder.h"

#include <fcntl.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/os/archive.h"
#include "common/os/contents.h"
#include "common/os/file_stamp.h"
#include "worker/launcher/event_files.h"

namespace muster {
namespace {

constexpr uint64_t kLeastOwnBlob = 64 << 10;
constexpr size_t kMostRemovals = 200;
constexpr double kSteadySeconds = 0.25;

// Linux grants a read lease only on a file that no one has open for writing.
bool IsOpenForWriting(const fs::path& path) {
  const File file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC), path);
  return file.descriptor() >= 0 && fcntl(file.descriptor(), F_SETLEASE, F_RDLCK) != 0 &&
         errno == EAGAIN;
}

bool IsUnderAny(const std::string& name, const std::set<std::string>& roots) {
  for (size_t slash = 0; (slash = name.find('/', slash)) != name.npos;) {
    if (roots.contains(name.substr(0, ++slash))) return true;
  }
  return roots.contains(name);
}

}  // namespace

v1::Blob PackIntoStore(const FolderListing& listing, const fs::path& scratch,
                       const BlobStore& store) {
  uint64_t bytes = 0;
  for (const std::string& name : listing.names)
    bytes += name.ends_with('/') ? 0 : fs::file_size(listing.root / name);
  RequireRoom(scratch, bytes);
  const fs::path archive = scratch / "packing.zip";
  PackFolder(listing, archive);
  v1::Blob blob;
  blob.set_sha256(Sha256OfFile(archive));
  blob.set_size(fs::file_size(archive));
  File(archive, O_RDONLY).Sync();
  RenameDurably(archive, store.PathOf(blob));
  return blob;
}

CheckpointFolder::CheckpointFolder(fs::path folder, fs::path scratch, const BlobStore& store,
                                   Filter left_out)
    : folder_(std::move(folder)),
      scratch_(std::move(scratch)),
      store_(store),
      left_out_(std::move(left_out)) {}

void CheckpointFolder::Adopt(bool owns_what_is_there, int sharers) {
  sharers_ = sharers;
  MakeFolder(folder_);
  whole_ = steady_ = now_ = List(/*at_the_end=*/false).value_or(Stamps());
  for (const auto& [name, stamp] : now_) {
    last_written_.insert(name);
    if (owns_what_is_there) owned_.insert(name);
  }
}

void CheckpointFolder::Restore(const std::vector<RankFiles>& checkpoint, const std::set<int>& own) {
  fs::remove_all(folder_);
  for (const bool is_own : {false, true}) {
    for (int rank = static_cast<int>(checkpoint.size()); rank-- > 0;) {
      if (own.contains(rank) != is_own) continue;
      const std::vector<std::string> names = checkpoint[rank].Unpack(store_, folder_);
      if (!is_own) continue;
      owned_.insert(names.begin(), names.end());
      for (const v1::SavedFile& file : checkpoint[rank].files)
        imported_[file.name()] = {StampOf(folder_ / file.name()), file.blob()};
    }
  }
  expected_ =
      std::ranges::all_of(owned_, [](const std::string& name) { return name.ends_with('/'); }) ? 0
                                                                                               : 1;
}

std::optional<CheckpointFolder::Stamps> CheckpointFolder::List(bool at_the_end) const {
  Stamps stamps;
  const auto left_out = [&](const fs::path& name) {
    return (!at_the_end && IsEventFile(name)) || left_out_(name);
  };
  try {
    if (!fs::exists(folder_)) return stamps;
    for (const std::string& name : ListFolder(folder_, left_out).names)
      stamps[name] = name.ends_with('/') ? "" : StampOf(folder_ / name);
  } catch (const fs::filesystem_error&) {
    return std::nullopt;
  }
  return stamps;
}

std::vector<std::string> CheckpointFolder::Written() const {
  std::vector<std::string> names;
  for (const auto& [name, stamp] : now_) {
    if (!name.ends_with('/') && (!whole_.contains(name) || whole_.at(name) != stamp))
      names.push_back(name);
  }
  return names;
}

FolderState CheckpointFolder::Look(bool at_the_end) {
  std::optional<Stamps> listed = List(at_the_end);
  const auto now = Clock::now();
  if (listed != now_) {
    const double pause = Seconds(now - std::exchange(changed_at_, now)).count();
    if (pending_since_ && pause >= kSteadySeconds) pauses_.push_back(pause);
    if (std::ssize(pauses_) > 2 * int64_t{sharers_}) pauses_.pop_front();
  }
  if (listed) now_ = std::move(*listed);
  const std::vector<std::string> written = Written();
  if (written.empty()) pending_since_.reset();
  if (!written.empty() && !pending_since_) pending_since_ = now;

  FolderState state{.may_write = has_written_ || whole_saves_ < 2,
                    .written = static_cast<int>(written.size()),
                    .expected = expected_,
                    .quiet_seconds = Seconds(now - changed_at_).count(),
                    .pending_seconds = Seconds(now - pending_since_.value_or(now)).count(),
                    .sharers = sharers_,
                    .first_save = whole_saves_ == 0,
                    .longest_pause = pauses_.empty() ? 0 : std::ranges::max(pauses_)};
  state.steady = state.quiet_seconds >= kSteadySeconds &&
                 std::ranges::none_of(written, [&](const std::string& name) {
                   return IsOpenForWriting(folder_ / name);
                 });
  state.intact = written.empty() &&
                 std::ranges::all_of(last_written_,
                                     [&](const std::string& name) { return now_.contains(name); });
  bool is_burst = false;
  for (const std::string& name : written) {
    NoteWritten(name, state);
    const bool is_new =
        state.steady && std::exchange(steady_[name], now_.at(name)) != now_.at(name);
    is_burst |= is_new;
    state.repeats = std::max(state.repeats, (versions_[name] += is_new ? 1 : 0) - 1);
  }
  state.bursts = bursts_ += is_burst ? 1 : 0;
  for (const auto& [name, stamp] : whole_) {
    if (!now_.contains(name) && state.removed.size() < kMostRemovals &&
        !IsUnderAny(name, state.removed))
      state.removed.insert(name);
  }
  return state;
}

void CheckpointFolder::MarkWhole(const std::set<std::string>& removed) {
  const std::vector<std::string> written = Written();
  std::erase_if(owned_, [&](const std::string& name) {
    return !now_.contains(name) || IsUnderAny(name, removed);
  });
  owned_.insert(written.begin(), written.end());
  for (const auto& [name, stamp] : now_) {
    if (!whole_.contains(name)) owned_.insert(name);
  }
  std::erase_if(imported_, [&](const auto& each) { return !owned_.contains(each.first); });
  last_written_ = {written.begin(), written.end()};
  whole_ = steady_ = now_;
  expected_ = static_cast<int>(written.size());
  has_written_ |= !written.empty();
  ++whole_saves_;
  versions_.clear();
  pauses_.clear();
  bursts_ = 0;
  pending_since_.reset();
}

FolderListing CheckpointFolder::OwnListing() const {
  FolderListing listing{folder_};
  std::ranges::copy_if(owned_, std::back_inserter(listing.names),
                       [&](const std::string& name) { return now_.contains(name); });
  return listing;
}

v1::SavedFile CheckpointFolder::Import(const std::string& name) {
  const fs::path path = folder_ / name;
  auto& [stamp, blob] = imported_[name];
  if (stamp != now_.at(name) || !store_.Has(blob)) {
    RequireRoom(scratch_, fs::file_size(path));
    blob = store_.Import(path);
    stamp = now_.at(name);
  }
  store_.Touch(blob);
  v1::SavedFile file;
  file.set_name(name);
  *file.mutable_blob() = blob;
  file.set_runnable((fs::status(path).permissions() & fs::perms::owner_exec) != fs::perms::none);
  return file;
}

std::optional<v1::CheckpointPart> CheckpointFolder::Pack(size_t most_files) {
  const auto has_changed = [&] { return List(/*at_the_end=*/false) != now_; };
  v1::CheckpointPart part;
  try {
    FolderListing rest = OwnListing();
    std::vector<std::pair<uint64_t, std::string>> large;
    for (const std::string& name : rest.names) {
      if (!name.ends_with('/') && fs::file_size(folder_ / name) >= kLeastOwnBlob)
        large.emplace_back(fs::file_size(folder_ / name), name);
    }
    std::ranges::sort(large, std::greater());
    large.resize(std::min(large.size(), most_files));
    for (const auto& [size, name] : large) {
      *part.add_files() = Import(name);
      std::erase(rest.names, name);
    }
    *part.mutable_shard() = PackIntoStore(rest, scratch_, store_);
  } catch (const std::runtime_error& error) {
    if (has_changed()) return std::nullopt;
    throw Error(ErrorKind::kSystem, error.what());
  }
  return has_changed() ? std::nullopt : std::optional(part);
}

v1::Blob CheckpointFolder::PackWhole() const {
  return PackIntoStore(OwnListing(), scratch_, store_);
}

}  // namespace muster
