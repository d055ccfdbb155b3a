#include "jobctl/merging.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/settings.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
#include "common/os/process.h"
#include "common/records/records.h"

namespace muster {
namespace {

void LinkInto(const fs::path& folder, const v1::File& file, const BlobStore& store) {
  if (!IsPlainFileName(file.name()))
    Fail(ErrorKind::kRefused, "the file {} would land outside the folder", Quoted(file.name()));
  MakeFolder(folder);
  fs::create_symlink(fs::absolute(store.PathOf(file.blob())), folder / file.name());
}

}  // namespace

v1::ExportedModel MergeAdapter(const v1::ExportedModel& adapter, const v1::Job& job,
                               const BlobStore& store) {
  const fs::path trainer = SiblingProgram("muster-trainer");
  if (!fs::exists(trainer))
    Fail(ErrorKind::kRefused,
         "--merge needs muster-trainer beside jobctl; run it on a machine that has all of Muster");
  // It is beside the blobs, since a temporary folder may have no room for a model.
  const fs::path work = fs::absolute(store.folder() / "merge");
  fs::remove_all(work);
  for (const v1::File& file : job.inputs().model()) {
    if (IsNeededFromBase(file.name(), {})) LinkInto(work / "base", file, store);
  }
  for (const v1::File& file : adapter.files()) LinkInto(work / "adapter", file, store);
  const fs::path config_path = work / "adapter" / kAdapterConfigFile;
  Json config = ReadJsonObject({kAdapterConfigFile, config_path});
  config["base_model_name_or_path"] = "../base";
  WriteFileAtomically(config_path, PrettyJson(config));

  std::vector<std::string> arguments = {trainer,          "merge",    "--model",
                                        work / "adapter", "--output", work / "merged"};
  if (SettingsOf(job.spec()).train.StoresBf16()) arguments.emplace_back("--bf16");
  const int status = Reap(Spawn({.arguments = arguments,
                                 .descriptors = {{STDERR_FILENO, STDERR_FILENO}},
                                 .own_session = false}));
  if (status != 0)
    Fail(ErrorKind::kSystem, "can't merge the adapter: muster-trainer {}", DescribeExit(status));
  v1::ExportedModel merged;
  merged.set_step(adapter.step());
  for (const fs::directory_entry& entry : fs::directory_iterator(work / "merged")) {
    const v1::File& file = *merged.add_files() =
        MakeFile(entry.path().filename(), store.Import(entry.path()));
    if (IsWeightsFile(file.name())) merged.set_weights_sha256(file.blob().sha256());
  }
  fs::remove_all(work);
  return merged;
}

}  // namespace muster
