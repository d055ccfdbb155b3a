#include "jobctl/download.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/records/records.h"

namespace muster {

void DownloadFile(const Client& client, const v1::Job& job, const v1::Blob& blob,
                  const BlobStore& store, ProgressLine& line) {
  const std::vector<v1::File> files = FilesOf(job);
  const auto named = std::ranges::find(files, blob.sha256(),
                                       [](const v1::File& file) { return file.blob().sha256(); });
  const v1::File file = MakeFile(named == files.end() ? "a file" : named->name(), blob);
  try {
    client.Download(blob, store,
                    [&](uint64_t done) { line.ShowTransfer("downloading", file, done); });
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kDamaged && error.kind() != ErrorKind::kNotFound) throw;
    Fail(
        error.kind(),
        "job {0}'s {1} is missing or damaged on the coordinator, and no worker or mirror within "
        "reach has a sound copy. Start the workers that are down and try again, `jobctl restore` a "
        "backup of the job, export a step from `jobctl checkpoints {0}`, or submit the job again. "
        "Any damaged copy is kept in the coordinator's folder, as blobs/{2}.damaged",
        job.id(), Printable(file.name()), blob.sha256());
  }
}

}  // namespace muster
