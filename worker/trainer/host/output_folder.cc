#include "worker/trainer/host/output_folder.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>

#include "common/base/error.h"
#include "common/job/job_file.h"
#include "common/models/config_reader.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
#include "common/records/job_json.h"
#include "common/records/model_card.h"
#include "common/records/records.h"
#include "common/records/tensorboard.h"

namespace muster {
namespace {

constexpr const char* kManifest = "manifest.json";

bool IsComplete(const fs::path& checkpoint) { return fs::exists(checkpoint / kManifest); }

v1::Manifest ReadManifest(const fs::path& checkpoint) {
  v1::Manifest manifest;
  MessageFromJson(ReadFile(checkpoint / kManifest), kManifest, manifest);
  return manifest;
}

Json Describe(const v1::Job& job) {
  Json json = SpecToJson(job.spec());
  const auto add = [&](const std::string& key, const FileList& files) {
    json["inputs"][key] = Json::array();
    for (const v1::File& file : files) json["inputs"][key].push_back(file.blob().sha256());
  };
  add("model", job.inputs().model());
  for (const Part part : kParts) add(NameOf(part), FilesOf(job.inputs(), part));
  return json;
}

// The keys that decide the result. Inputs count by their hashes, so that files may move.
Json Identity(Json recorded) {
  const Json inputs = recorded["inputs"];
  recorded.erase("inputs");
  recorded["data"].emplace("rules", 1);
  // Parsing fills in the defaults of any keys that are newer than the record.
  const JobFile file = ParseJob(recorded.dump(), "job.json");
  Json job = DecisiveKeysToJson(file.spec);
  job["inputs"] = inputs;
  // How often the job validates matters only if that can choose its weights.
  if (const ValidationSettings& validation = file.settings.validation;
      validation.keeps_best || validation.patience) {
    const Interval every = validation.every;
    job["validation"]["every"] = std::format("{} {}", every.amount, static_cast<int>(every.unit));
  } else {
    job["validation"].erase("every");
  }
  job["generation"].erase("from_model");
  job["model"].erase("from");
  job["model"].erase("revision");
  for (const Part part : kParts) {
    if (!file.settings.data.parts[part].corpora.empty()) {
      // What a corpus says beside its path decides the result too.
      Json& keys = job["data"][NameOf(part)] = Json::array();
      for (const Corpus& corpus : file.settings.data.parts[part].corpora) {
        if (corpus.reading || corpus.reverse || corpus.both_ways || corpus.weight != 1)
          keys.push_back({corpus.reading ? corpus.reading->identity : "", corpus.reverse,
                          corpus.both_ways, corpus.weight});
      }
    }
  }
  return job;
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path) : path_(path) { MakeFolder(path_); }

bool OutputFolder::HasWork() const {
  return fs::exists(ModelPath()) || fs::exists(ResultPath()) ||
         std::ranges::any_of(CheckpointsNewestFirst(), IsComplete);
}

std::optional<int64_t> OutputFolder::RecordedRules() const {
  const fs::path recorded = path_ / "job.json";
  if (!HasWork() || !fs::exists(recorded)) return std::nullopt;
  const ConfigReader data(ReadJsonObject({recorded.string(), recorded}).value("data", Json()),
                          "job.json");
  return data.Size("rules", 1, 1, kNewestRules);
}

void OutputFolder::RequireSameJob(const v1::Job& job) const {
  const fs::path recorded = path_ / "job.json";
  if (!HasWork()) return;
  if (!fs::exists(recorded)) {
    Fail(ErrorKind::kRefused,
         "{} has results or checkpoints that no run recorded; choose another --output",
         path_.string());
  }
  const nlohmann::json before = Identity(ReadJsonObject({recorded.string(), recorded}));
  const nlohmann::json changes = nlohmann::json::diff(before, Identity(Describe(job)));
  if (changes.empty()) return;
  std::string key = changes[0]["path"].get<std::string>().substr(1);
  std::ranges::replace(key, '/', '.');
  Fail(ErrorKind::kRefused,
       "{} holds the work of another job ({} differs); choose another --output, or remove it",
       path_.string(), key);
}

std::optional<SavedCheckpoint> OutputFolder::LatestCheckpoint() const {
  for (const fs::path& folder : CheckpointsNewestFirst()) {
    if (!IsComplete(folder)) continue;
    SavedCheckpoint saved{.store = BlobStore(folder)};
    try {
      saved.manifest = ReadManifest(folder);
      for (const v1::Blob& blob : BlobsOf(saved.manifest)) {
        if (!saved.store.Verify(blob) && !saved.store.TakeBack(blob))
          Fail(ErrorKind::kDamaged, "blob {:.12} doesn't match its hash", blob.sha256());
      }
      return saved;
    } catch (const Error& error) {
      // Going back to an earlier one would throw away steps for an error that may pass.
      if (error.kind() == ErrorKind::kSystem) throw;
      spdlog::warn("passing over the damaged checkpoint {}: {}", folder.string(), error.what());
    }
  }
  return std::nullopt;
}

std::optional<Parallelism> OutputFolder::LayoutUsedBy(int ranks) const {
  const std::vector<fs::path> folders = CheckpointsNewestFirst();
  const auto newest = std::ranges::find_if(folders, IsComplete);
  if (newest == folders.end() || !newest->string().ends_with(std::format("-ranks-{}", ranks)))
    return std::nullopt;
  Json recorded = ReadJsonObject({"job.json", path_ / "job.json"});
  recorded.erase("inputs");
  const Parallelism layout = ParseJob(recorded.dump(), "job.json").settings.layout;
  return ranks % layout.replica_size() == 0 ? std::optional(layout) : std::nullopt;
}

BlobStore OutputFolder::CheckpointStore(int64_t step, int ranks) const {
  return BlobStore(CheckpointPath(step, ranks));
}

void OutputFolder::AddPart(const v1::CheckpointPart& part, int ranks, int64_t keep) const {
  if (metrics_.descriptor() >= 0) metrics_.Sync();
  const fs::path folder = CheckpointPath(part.loop().step(), ranks);
  const auto part_path = [&](int rank) { return folder / std::format("part-{}.json", rank); };
  WriteFileAtomically(part_path(part.rank()), MessageToJson(part));
  std::vector<v1::CheckpointPart> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    if (!fs::exists(part_path(rank))) return;
    MessageFromJson(ReadFile(part_path(rank)), part_path(rank).string(), parts[rank]);
    // An earlier run with other threads or hardware may have left this part.
    if (parts[rank].fingerprint() != part.fingerprint()) return;
  }
  WriteFileAtomically(folder / kManifest, MessageToJson(AssembleManifest(parts)));
  Prune(folder, keep);
}

void OutputFolder::Prune(const fs::path& newest, int64_t keep) const {
  std::vector<fs::path> folders;
  std::vector<v1::Manifest> manifests;
  std::error_code ignored;  // Another rank may be pruning too.
  for (const fs::path& folder : CheckpointsNewestFirst()) {
    if (folder > newest) continue;
    try {
      manifests.insert(manifests.begin(), ReadManifest(folder));
      folders.insert(folders.begin(), folder);
    } catch (const Error& error) {
      const bool unfinished = !fs::exists(folder / kManifest, ignored) && !ignored;
      if (unfinished || error.kind() != ErrorKind::kSystem) fs::remove_all(folder, ignored);
    }
  }
  for (const int index : SurplusCheckpoints(manifests, keep))
    fs::remove_all(folders[index], ignored);
}

void OutputFolder::Begin(const v1::Job& job, const Json& config, int64_t step) {
  lock_ = LockFolder(path_, "muster-trainer");
  job_ = job;
  config_ = config;
  WriteFileAtomically(path_ / "job.json", PrettyJson(Describe(job)));
  MakeFolder(path_ / "tensorboard");
  events_ = File(path_ / "tensorboard" / kTensorBoardFile, O_WRONLY | O_CREAT | O_TRUNC);
  events_.Write(TensorBoardHeader());
  const fs::path path = path_ / "metrics.jsonl";
  std::ifstream old(path);
  uint64_t size = 0;
  std::string line;
  for (int64_t row = 0; row < step && std::getline(old, line) && !old.eof(); ++row) {
    size += line.size() + 1;
    if (const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false); json.is_object())
      events_.Write(TensorBoardRecord(json));
  }
  metrics_ = File(path, O_WRONLY | O_CREAT | O_APPEND);
  metrics_.Truncate(size);
}

void OutputFolder::AddMetrics(const v1::StepMetrics& row) const {
  const Json json = MetricsToJson(row);
  metrics_.Write(json.dump() + "\n");
  events_.Write(TensorBoardRecord(json));
}

void OutputFolder::Finish(const v1::Result& result) const {
  const BlobStore store = ResultStore();
  v1::Job job = job_;
  *job.mutable_result() = result;
  const auto scores_file = FindFile(result.outputs(), kScoresFile);
  const std::string scores = scores_file ? ReadFile(store.PathOf(scores_file->blob())) : "";
  const auto place = [&](const v1::ExportedModel& model, const fs::path& folder) {
    if (model.files().empty()) return;
    // The two models share their small files, which the first takes out of the store.
    for (const v1::File& file : model.files()) {
      if (!store.Has(file.blob())) store.Import(ModelPath() / file.name());
    }
    store.MoveOut(std::vector(model.files().begin(), model.files().end()), folder);
    WriteFileAtomically(folder / kModelCardFile,
                        ModelCard(job, {{model.step()},
                                        model.weights_sha256(),
                                        scores,
                                        config_,
                                        FindFile(model.files(), kAdapterConfigFile).has_value()}));
  };
  place(ModelOf(result, ""), ModelPath());
  place(result.other(),
        path_ / (result.step() == result.last_step() ? "model-best" : "model-last"));
  store.MoveOut(std::vector(result.outputs().begin(), result.outputs().end()), path_);
  fs::remove_all(store.folder());
  metrics_.Sync();
  WriteFileAtomically(ResultPath(), PrettyJson(ResultToJson(result)));
}

fs::path OutputFolder::CheckpointPath(int64_t step, int ranks) const {
  return path_ / "checkpoints" / std::format("step-{:010}-ranks-{}", step, ranks);
}

std::vector<fs::path> OutputFolder::CheckpointsNewestFirst() const {
  std::vector<fs::path> folders;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(path_ / "checkpoints", absent)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-") && name.find("-ranks-") != name.npos)
      folders.push_back(entry.path());
  }
  std::ranges::sort(folders, std::greater());
  return folders;
}

}  // namespace muster
