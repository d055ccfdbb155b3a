#include "jobctl/command_export.h"

#include <algorithm>
#include <iostream>
#include <map>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/os/contents.h"
#include "common/records/command_files.h"
#include "common/records/records.h"
#include "jobctl/download.h"

namespace muster {
namespace {

struct Chosen {
  std::vector<RankFiles> ranks;
  std::string what;
};

Chosen Choose(const v1::Job& job, const CommandExport& options) {
  if (job.has_result() && !options.step) {
    if (job.spec().has_outputs() && !options.last) return {OutputsOf(job.result()), "its outputs"};
    return {FinalCheckpointOf(job.result()), "its checkpoint folder, as it ended"};
  }
  const int64_t step = options.step.value_or(CheckpointStepOf(job));
  std::vector<std::string> steps;
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    const v1::Manifest& manifest = checkpoint.manifest();
    steps.push_back(std::to_string(manifest.loop().step()));
    if (manifest.loop().step() != step) continue;
    RequireKnownFormat(manifest, "jobctl");
    return {FilesByRank(manifest),
            std::format("its checkpoint folder, as it was saved at step {}", step)};
  }
  Fail(ErrorKind::kNotFound, "job {} has no checkpoint of step {}; it has {}", job.id(), step,
       steps.empty() ? "none" : Join(steps));
}

// Where each name of the export is to come from. Files that ranks wrote under one name, with other
// contents, go under rank-R/ for all but the lowest rank.
std::map<std::string, fs::path> Merge(const Chosen& chosen, const BlobStore& staging,
                                      int64_t& clashes) {
  std::map<std::string, fs::path> sources;
  for (size_t rank = 0; rank < chosen.ranks.size(); ++rank) {
    const fs::path folder = staging.folder() / std::format("rank-{}", rank);
    fs::remove_all(folder);
    for (const std::string& name : chosen.ranks[rank].Unpack(staging, folder)) {
      const auto [earlier, is_new] = sources.emplace(name, folder / name);
      if (is_new || name.ends_with('/') ||
          Sha256OfFile(earlier->second) == Sha256OfFile(folder / name))
        continue;
      sources[std::format("rank-{}/{}", rank, name)] = folder / name;
      ++clashes;
    }
  }
  return sources;
}

void RequirePlaceable(const v1::Job& job, const std::map<std::string, fs::path>& sources,
                      const Chosen& chosen, const CommandExport& options) {
  bool any = false;
  for (const auto& [name, source] : sources) {
    if (name.ends_with('/')) continue;
    any = true;
    if (!options.force && fs::exists(options.folder / name))
      Fail(ErrorKind::kRefused, "{} exists; choose another folder, or pass --force",
           Printable((options.folder / name).string()));
  }
  if (any) return;
  Fail(
      ErrorKind::kRefused,
      "job {} has no file in {}. A command keeps only what it saves in checkpoint.folder ({}), and "
      "what `outputs` names{}",
      job.id(), chosen.what, Quoted(job.spec().checkpoint().folder()),
      job.spec().has_outputs() && !options.last ? "; --last exports the first" : "");
}

}  // namespace

void ExportCommand(const Client& client, const v1::Job& job, const CommandExport& options) {
  const Chosen chosen = Choose(job, options);
  for (const std::string& warning : OutputWarnings(job))
    std::cerr << std::format("warning: {}\n", OneLine(warning));
  const bool had_folder = fs::exists(options.folder);
  // An interrupted export goes on from this hidden folder.
  const BlobStore staging(options.folder / ".muster-export");
  ProgressLine line;
  for (const RankFiles& rank : chosen.ranks) {
    for (const v1::Blob& blob : rank.Blobs()) {
      if (!staging.Verify(blob)) DownloadFile(client, job, blob, staging, line);
    }
  }
  line.Finish();
  int64_t clashes = 0;
  const std::map<std::string, fs::path> sources = Merge(chosen, staging, clashes);
  try {
    RequirePlaceable(job, sources, chosen, options);
  } catch (const Error&) {
    fs::remove_all(had_folder ? staging.folder() : options.folder);
    throw;
  }
  for (const auto& [name, source] : sources) {
    MakeFolder((options.folder / name).parent_path());
    if (!name.ends_with('/')) RenameDurably(source, options.folder / name);
  }
  fs::remove_all(staging.folder());
  std::cerr << std::format("exported job {} to {}: {}\n", job.id(), options.folder.string(),
                           chosen.what);
  if (clashes > 0)
    std::cerr << std::format(
        "under rank-N/: {} that a lower rank also wrote, with other contents\n",
        Count(clashes, "file"));
}

}  // namespace muster
