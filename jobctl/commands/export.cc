#include <iostream>
#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/cli/progress_line.h"
#include "common/job/settings.h"
#include "common/models/model_files.h"
#include "common/os/contents.h"
#include "common/records/job_json.h"
#include "common/records/model_card.h"
#include "common/records/records.h"
#include "common/records/tensorboard.h"
#include "jobctl/averaging.h"
#include "jobctl/checkpoint_model.h"
#include "jobctl/command.h"
#include "jobctl/command_export.h"
#include "jobctl/download.h"
#include "jobctl/merging.h"

namespace muster {
namespace {

struct ExportOptions {
  std::string folder;
  std::optional<int64_t> step;
  bool best = false;
  bool last = false;
  bool force = false;
  bool merge = false;
  int64_t average = 0;
  std::vector<int64_t> averaged_steps;
};

// A checkpoint also holds the best weights up to its step.
const v1::Manifest& ManifestWith(const v1::Job& job, int64_t step) {
  std::vector<std::string> steps;
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    const v1::LoopState& loop = checkpoint.manifest().loop();
    if (loop.step() == step || (loop.best_step() == step && step > 0)) return checkpoint.manifest();
    steps.push_back(std::to_string(loop.step()));
  }
  Fail(ErrorKind::kNotFound, "job {} has no checkpoint of step {}; it has {}", job.id(), step,
       steps.empty() ? "none" : Join(steps));
}

// For a job that goes on, what its latest checkpoint knows.
v1::Result OutcomeSoFar(const v1::Job& job) {
  if (job.has_result() || job.checkpoints().empty()) return job.result();
  v1::Result result;
  result.set_step(-1);
  result.set_best_step(job.checkpoints().rbegin()->manifest().loop().best_step());
  return result;
}

int64_t StepToExport(const v1::Job& job, const ExportOptions& options) {
  const v1::Result& result = job.result();
  if (!Trains(job.spec()) && (options.step || options.best || options.last))
    Fail(ErrorKind::kRefused,
         "job {} trains nothing, so it has no weights to choose from; export it with no flags",
         job.id());
  if (options.step) return *options.step;
  if (options.best && result.best_step() > 0) return result.best_step();
  if (job.state() == v1::SUCCEEDED) return options.last ? result.last_step() : result.step();
  Fail(ErrorKind::kRefused, "job {} is {}, so it has no final results; {}", job.id(),
       v1::JobState_Name(job.state()),
       Trains(job.spec())
           ? std::format("pass --step with a step from `jobctl checkpoints {}`", job.id())
           : "wait for it to succeed");
}

// Empty unless the options ask for a mean.
std::vector<int64_t> StepsToAverage(const v1::Job& job, const ExportOptions& options) {
  std::set<int64_t> steps(options.averaged_steps.begin(), options.averaged_steps.end());
  if ((options.average > 0 || !steps.empty()) && !Trains(job.spec()))
    Fail(ErrorKind::kRefused, "job {} trains no model of Muster's, so it has no weights to average",
         job.id());
  if (options.average == 0) return {steps.begin(), steps.end()};
  for (const v1::Checkpoint& checkpoint : job.checkpoints())
    steps.insert(checkpoint.manifest().loop().step());
  if (job.state() == v1::SUCCEEDED) steps.insert(job.result().last_step());
  if (std::ssize(steps) < options.average) {
    Fail(ErrorKind::kRefused,
         "job {} has the weights of only {}; average fewer, or train with a higher checkpoint.keep",
         job.id(), Count(std::ssize(steps), "step"));
  }
  return {std::prev(steps.end(), options.average), steps.end()};
}

bool IsFinal(const v1::Job& job, int64_t step) {
  return job.state() == v1::SUCCEEDED &&
         (step == job.result().last_step() || step == job.result().best_step());
}

std::string EventFileOf(const Client& client, const v1::Job& job, int64_t step) {
  std::string events = TensorBoardHeader();
  for (const v1::StepMetrics& row : client.Metrics(job.id())) {
    if (job.state() == v1::SUCCEEDED || row.step() <= step)
      events += TensorBoardRecord(MetricsToJson(row));
  }
  return events;
}

// Gathers files in a hidden folder, from which an interrupted export goes on, and moves them into
// place only once all are there.
class Exporter {
 public:
  Exporter(const Client& client, const v1::Job& job, const ExportOptions& options)
      : client_(client),
        job_(job),
        options_(options),
        staging_(fs::path(options.folder) / ".muster-export") {}

  v1::ExportedModel ModelAt(const v1::Manifest& manifest, int64_t step) {
    for (const v1::Blob& blob : BlobsOf(manifest)) Fetch(blob);
    v1::ExportedModel model = ModelFromCheckpoint(manifest, step, staging_);
    for (const v1::File& file : job_.inputs().model()) {
      if (IsExportedUnchanged(file.name()) && !FindFile(model.files(), file.name()))
        *model.add_files() = file;
    }
    FileList& files = *model.mutable_files();
    const auto is_removed = [](const v1::File& file) { return file.blob().size() == 0; };
    files.erase(std::remove_if(files.begin(), files.end(), is_removed), files.end());
    return model;
  }

  v1::ExportedModel ModelOfStep(int64_t step, bool merge) {
    const v1::Result& result = job_.result();
    const v1::ExportedModel model =
        IsFinal(job_, step) ? ModelOf(result, step == result.last_step() ? "last" : "best")
                            : ModelAt(ManifestWith(job_, step), step);
    return merge && FindFile(model.files(), kAdapterConfigFile) ? Merged(model) : model;
  }

  // Adapters are merged first, since the mean of two products isn't the product of the means.
  v1::ExportedModel MeanOf(std::span<const int64_t> steps) {
    std::vector<v1::ExportedModel> models;
    for (const int64_t step : steps) {
      for (const v1::File& file : models.emplace_back(ModelOfStep(step, /*merge=*/true)).files())
        Fetch(file.blob());
    }
    return AverageModels(models, staging_);
  }

  // The base is the job's own copy, so it needs neither the Hub nor the folder that it came from.
  v1::ExportedModel Merged(const v1::ExportedModel& adapter) {
    for (const v1::File& file : adapter.files()) Fetch(file.blob());
    for (const v1::File& file : job_.inputs().model()) {
      if (IsNeededFromBase(file.name(), {})) Fetch(file.blob());
    }
    return MergeAdapter(adapter, job_, staging_);
  }

  Json Config() {
    const std::optional<v1::File> file = FindFile(job_.inputs().model(), "config.json");
    if (!file) return nullptr;
    Fetch(file->blob());
    return ReadJsonObject({"config.json", staging_.PathOf(file->blob())});
  }

  v1::File Stage(const std::string& name, std::string_view bytes) const {
    return MakeFile(name, staging_.Add(bytes));
  }

  void Place(std::vector<v1::File> files) {
    const auto has = [&](const char* name) {
      return std::ranges::count(files, name, &v1::File::name) > 0;
    };
    const bool is_adapter = has(kAdapterConfigFile);
    const bool is_model = is_adapter || has("config.json");
    // Transformers would heed these in place of what the new model's own files say.
    std::vector<const char*> outdated = {"chat_template.jinja", "tokenizer.model"};
    std::erase_if(outdated,
                  [&](const char* name) { return !options_.force || !is_model || has(name); });
    try {
      if (is_model) RequireNoOtherKind(is_adapter);
      std::erase_if(files, [&](const v1::File& file) { return IsInPlace(file); });
    } catch (const Error&) {
      fs::remove_all(staging_.folder());
      throw;
    }
    for (const v1::File& file : files) Fetch(file.blob());
    staging_.MoveOut(files, options_.folder);
    for (const char* name : outdated) fs::remove(fs::path(options_.folder) / name);
    fs::remove_all(staging_.folder());
    line_.Finish();
  }

 private:
  // Whoever opened the folder would get one of the two, and not know which.
  void RequireNoOtherKind(bool is_adapter) const {
    if (!fs::exists(fs::path(options_.folder) / (is_adapter ? "config.json" : kAdapterConfigFile)))
      return;
    Fail(ErrorKind::kRefused, "{} holds {}, and this export is {}; choose another folder",
         options_.folder, is_adapter ? "a whole model" : "an adapter",
         is_adapter ? "an adapter" : "a whole model");
  }

  // Refuses to replace other work.
  bool IsInPlace(const v1::File& file) const {
    if (!IsPlainFileName(file.name()))
      Fail(ErrorKind::kRefused, "the file {} would land outside the folder", Quoted(file.name()));
    const fs::path path = fs::path(options_.folder) / file.name();
    if (!fs::exists(path)) return false;
    if (Sha256OfFile(path) == file.blob().sha256()) return true;
    if (options_.force) return false;
    Fail(ErrorKind::kRefused,
         "{} exists, with other contents; choose another folder, or pass --force", path.string());
  }

  void Fetch(const v1::Blob& blob) {
    if (!staging_.Verify(blob)) DownloadFile(client_, job_, blob, staging_, line_);
  }

  const Client& client_;
  const v1::Job& job_;
  const ExportOptions& options_;
  BlobStore staging_;
  ProgressLine line_;
};

void Export(const ExportOptions& options, const Arguments& given) {
  const Client client = given.Connect();
  v1::Job job = client.Job(given.job);
  RefuseReplay(job);
  std::vector<int64_t> steps = StepsToAverage(job, options);
  if (IsCommand(job.spec())) {
    if (options.best)
      Fail(ErrorKind::kRefused,
           "job {} is a command, so Muster knows of no best; export it with no flags", job.id());
    ExportCommand(client, job, {options.folder, options.step, options.last, options.force});
    return;
  }
  *job.mutable_result() = OutcomeSoFar(job);
  const v1::Result& result = job.result();
  if (steps.empty()) steps = {StepToExport(job, options)};
  const int64_t step = steps.back();
  const bool final = std::ranges::all_of(steps, [&](int64_t each) { return IsFinal(job, each); });
  if (const auto lora = SettingsOf(job.spec()).model.lora; !final && lora && !lora->keeps_base) {
    Fail(ErrorKind::kRefused,
         "job {}'s checkpoints hold LoRA's part of a model that the job changed in other ways too; "
         "export it once it has succeeded, with no --step",
         job.id());
  }
  // Before anything is written.
  for (const int64_t each : steps) {
    if (!IsFinal(job, each)) ManifestWith(job, each);
  }
  Exporter exporter(client, job, options);
  std::vector<v1::File> files;
  std::vector<std::string> contents;
  if (Trains(job.spec())) {
    const v1::ExportedModel model =
        steps.size() > 1 ? exporter.MeanOf(steps) : exporter.ModelOfStep(step, options.merge);
    files.assign(model.files().begin(), model.files().end());
    files.push_back(exporter.Stage(
        kModelCardFile, ModelCard(job, {steps, model.weights_sha256(),
                                        client.ReadOutput(job, kScoresFile), exporter.Config(),
                                        FindFile(model.files(), kAdapterConfigFile).has_value()})));
    files.push_back(exporter.Stage(kTensorBoardFile, EventFileOf(client, job, step)));
    contents.push_back(DescribeWeights(result, steps));
  }
  // Predictions and scores would be untrue of any weights but the kept ones.
  for (const v1::File& file : steps == std::vector{result.step()} ? result.outputs() : FileList()) {
    files.push_back(file);
    contents.push_back(file.name());
  }
  exporter.Place(files);
  std::cerr << std::format("exported job {} to {}: {}\n", job.id(), options.folder,
                           Join(contents, "; "));
}

}  // namespace

void AddExport(CLI::App& app, Arguments& arguments) {
  const auto options = std::make_shared<ExportOptions>();
  Command command(app, arguments, "export",
                  "Download a job's predictions, scores and model, which from_pretrained opens");
  command.TakesJob()
      ->add_option("folder", options->folder, "Where to put it")
      ->required()
      ->type_name("DIR");
  auto* step =
      command->add_option("--step", options->step, "Take the weights from this checkpoint");
  auto* best =
      command->add_flag("--best", options->best, "Take those that validated best")->excludes(step);
  auto* last = command
                   ->add_flag("--last", options->last,
                              "Take the last step's; of a command, its checkpoint folder")
                   ->excludes(step, best);
  auto* average =
      command
          ->add_option("--average", options->average,
                       "Take the mean of the last N checkpoints, the final weights among them")
          ->type_name("N")
          ->check(CLI::Range(2, 1000))
          ->excludes(step, best, last);
  command
      ->add_option("--average-steps", options->averaged_steps,
                   "Take the mean of these steps' weights")
      ->type_name("A,B,C")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes(step, best, last, average);
  command->add_flag("--merge", options->merge,
                    "Merge a LoRA adapter into its base, to give a whole model");
  command->add_flag("--force", options->force, "Replace files that are already there");
  command.Runs([options](const Arguments& given) { Export(*options, given); });
}

}  // namespace muster
