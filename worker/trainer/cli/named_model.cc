#include "worker/trainer/cli/named_model.h"

#include <unistd.h>

#include "common/base/error.h"
#include "common/base/units.h"
#include "common/hub/hub.h"
#include "common/os/process.h"
#include "worker/trainer/setup/model_setup.h"

namespace muster {
namespace {

// jobctl has the cluster's address and credentials.
void ExportWithJobctl(const JobSource& source, const fs::path& folder) {
  std::vector<std::string> arguments = {SiblingProgram("jobctl"), "export",
                                        std::to_string(source.job), folder, "--merge"};
  if (!source.which.empty()) arguments.push_back("--" + source.which);
  const int status = Reap(Spawn({.arguments = arguments,
                                 .descriptors = {{STDERR_FILENO, STDERR_FILENO}},
                                 .own_session = false}));
  if (status != 0)
    FailInvalid("can't get the model of job {}: jobctl {}", source.job, DescribeExit(status));
}

JobFile JobOn(std::string name, std::vector<std::string> overrides, const fs::path& scratch) {
  if (ParseNumber(name) && !fs::exists(name))
    FailInvalid("there is no folder {}; for a job's model, pass --model job:{}", name, name);
  if (const std::optional<JobSource> source = ParseJobSource(name)) {
    name = scratch / "model";
    ExportWithJobctl(*source, name);
  }
  overrides.push_back("model.from=" + name);
  JobFile job = ParseJob("{kind: generate, data: {test: unused}}", "generate", overrides);
  job.origins["model.from"] = "--model";
  job.settings.data.parts = {};
  job.settings.layout = {};
  return job;
}

std::vector<NamedPath> ModelFilesOf(const JobFile& job) {
  LocalInputs inputs = FindLocalInputs(job);
  FetchMissingInputs(job.settings, inputs);
  return inputs.model;
}

}  // namespace

NamedModel::NamedModel(const std::string& name, std::vector<std::string> overrides)
    : job_(JobOn(name, std::move(overrides), scratch_.path())), pretrained_(ModelFilesOf(job_)) {}

std::unique_ptr<Model> NamedModel::Load(at::Device device) {
  const TransformerSpec& spec = pretrained_.spec();
  JobSettings one_at_a_time = job_.settings;
  one_at_a_time.generation.batch_size = 1;
  std::unique_ptr<Model> model = AllocateModel(
      {one_at_a_time, spec, Workload::AtItsLimits(one_at_a_time, spec)}, *place_, device);
  LoadWeights(job_.settings, pretrained_.TakeWeights(), model->parameters,
              [](const ParameterInfo&) { return true; });
  return model;
}

}  // namespace muster
