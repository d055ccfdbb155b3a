#include "common/records/command_files.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/os/archive.h"
#include "common/records/records.h"

namespace muster {
namespace {

std::vector<RankFiles> ArchivesNamed(const v1::Result& result, std::string_view prefix) {
  std::vector<RankFiles> ranks;
  for (const v1::File& file : result.outputs()) {
    const std::string stem = file.name().substr(0, file.name().find('.'));
    if (!stem.starts_with(prefix)) continue;
    const int64_t rank =
        stem == prefix ? 0 : ParseCount(stem.substr(prefix.size() + 1)).value_or(-1);
    if (rank < 0 || rank >= 1 << 16) continue;
    ranks.resize(std::max<size_t>(ranks.size(), rank + 1));
    ranks[rank].archives.push_back(file.blob());
  }
  return ranks;
}

}  // namespace

std::vector<v1::Blob> RankFiles::Blobs() const {
  std::vector<v1::Blob> blobs = archives;
  for (const v1::SavedFile& file : files) blobs.push_back(file.blob());
  return blobs;
}

std::vector<std::string> RankFiles::Unpack(const BlobStore& store, const fs::path& folder) const {
  std::vector<std::string> names;
  for (const v1::Blob& archive : archives)
    std::ranges::move(UnpackArchive(store.PathOf(archive), folder), std::back_inserter(names));
  for (const v1::SavedFile& file : files) {
    if (!StaysInside(file.name()))
      FailInvalid("the checkpoint's {} would land outside the folder", Quoted(file.name()));
    const fs::path path = folder / names.emplace_back(file.name());
    MakeFolder(path.parent_path());
    RequireRoom(path.parent_path(), file.blob().size());
    // A copy and no link, since the program may write into the file.
    fs::copy_file(store.PathOf(file.blob()), path, fs::copy_options::overwrite_existing);
    fs::permissions(path, static_cast<fs::perms>(file.runnable() ? 0755 : 0644));
  }
  return names;
}

std::vector<RankFiles> FilesByRank(const v1::Manifest& checkpoint) {
  std::vector<RankFiles> ranks;
  for (int rank = 0; rank < std::min(std::max(checkpoint.archives(), 1), checkpoint.shards_size());
       ++rank)
    ranks.push_back({{checkpoint.shards(rank)}});
  for (const v1::SavedFile& file : checkpoint.files()) {
    if (file.rank() < 0 || file.rank() >= std::ssize(ranks))
      Fail(ErrorKind::kDamaged, "the checkpoint's {} is of no rank", Quoted(file.name()));
    ranks[file.rank()].files.push_back(file);
  }
  return ranks;
}

std::vector<RankFiles> FinalCheckpointOf(const v1::Result& result) {
  return ArchivesNamed(result, "checkpoint");
}

std::vector<RankFiles> OutputsOf(const v1::Result& result) {
  return ArchivesNamed(result, "outputs");
}

std::string CheckpointArchiveName(int rank) {
  return rank == 0 ? kCheckpointArchive : std::format("checkpoint-{}.zip", rank);
}

std::string OutputsArchiveName(int rank, int piece) {
  return piece == 0 ? std::format("outputs-{}.zip", rank)
                    : std::format("outputs-{}.{}.zip", rank, piece);
}

}  // namespace muster
