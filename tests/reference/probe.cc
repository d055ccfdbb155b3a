// Shows the reference tests what the trainer sees. It uses the trainer's own code throughout.
//   muster-probe tokens JOB         every example's ids
//   muster-probe examples JOB       those of both sides, and of the prompt
//   muster-probe plan JOB           each step's examples, and the validation examples
//   muster-probe batches JOB        each step's examples as ids, for the benchmark's peer
//   muster-probe logits JOB FILE    the first step's logits, as safetensors
//   muster-probe gradients JOB FILE with the gradients of their summed loss
//   muster-probe families           the model types that are registered
//   muster-probe jinja FILE         what each template of a list makes of each set of variables

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/cli/program.h"
#include "common/hub/hub.h"
#include "common/job/local_inputs.h"
#include "common/models/families.h"
#include "common/os/contents.h"
#include "worker/trainer/loop/rank.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/safetensors.h"

namespace muster {
namespace {

Json RenderAll(const fs::path& path) {
  const Json cases = ReadJsonObject({"cases", path});
  Json all = Json::array();
  for (const std::string source : cases.at("templates")) {
    Json& outcomes = all.emplace_back(Json::array());
    for (const Json& variables : cases.at("variables")) {
      try {
        outcomes.push_back(jinja::Template(source).Render(variables, kUsualTemplateDate));
      } catch (const Error& error) {
        outcomes.push_back({{"error", error.what()}});
      }
    }
  }
  return all;
}

Json Probe(const std::string& command, const JobFile& file, const fs::path& output) {
  LocalInputs inputs = FindLocalInputs(file);
  FetchMissingInputs(file.settings, inputs);
  const TemporaryFolder folder;
  const BlobStore cache(folder.path() / "blobs");
  if (command == "logits" || command == "gradients") {
    const LocalJob job{file.settings, inputs.model, inputs.data, cache};
    const Rank rank(job, at::kCPU);
    const Model& model = rank.model();
    const Batch batch = rank.job().Pack(model, rank.job().plan.ExamplesOf(1), /*step=*/0);
    TensorMap tensors = {{"logits", model.Logits(batch)}};
    if (command == "gradients") {
      model.LossAndGradients(batch, {});
      for (const ParameterInfo& info : model.parameters.infos())
        tensors[info.name] = info.In(model.parameters.gradients());
    }
    std::string bytes;
    WriteSafetensors(tensors, [&](std::string_view piece) { bytes += piece; });
    WriteFileAtomically(output, bytes);
    return nullptr;
  }
  Pretrained pretrained(inputs.model);
  const auto tokenizer =
      PrepareTokenizer({file.settings, inputs.model, inputs.data, cache}, pretrained);
  const Dataset dataset = LoadDataset(file.settings.data, inputs.data, DataCache(cache),
                                      {tokenizer.get(), 1, pretrained.spec().text});
  Json rows = Json::array();
  if (command == "tokens") {
    for (const ExampleId id : dataset.parts.train) {
      const auto source = dataset.examples.Source(id);
      rows.push_back(std::vector(source.begin(), source.end()));
    }
    return rows;
  }
  if (command == "examples") {
    for (const ExampleId id : dataset.parts.train) {
      const auto [source, target] =
          std::pair(dataset.examples.Source(id), dataset.examples.Target(id));
      rows.push_back({{"source", std::vector(source.begin(), source.end())},
                      {"target", std::vector(target.begin(), target.end())},
                      {"prompt", dataset.examples.Prompt(id)},
                      {"decoded", tokenizer->Decode(target)}});
    }
    return rows;
  }
  StepPlan plan(dataset, file.settings.data, file.settings.train);
  for (int64_t step = 1; step <= plan.total_steps(); ++step) rows.push_back(plan.ExamplesOf(step));
  if (command == "batches") {
    const auto ids = [](std::span<const int32_t> tokens) {
      return std::vector(tokens.begin(), tokens.end());
    };
    for (Json& step : rows) {
      for (Json& id : step)
        id = {ids(dataset.examples.Source(id)), ids(dataset.examples.Target(id))};
    }
    return rows;
  }
  return {{"steps", rows}, {"validation", dataset.parts.validation}, {"test", dataset.parts.test}};
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  std::string command;
  std::string job;
  std::string output;
  std::vector<std::string> overrides;
  muster::RunProgram("muster-probe", "For tests.", argc, argv, [&](CLI::App& app) {
    app.add_option("command", command)
        ->required()
        ->check(CLI::IsMember(
            {"tokens", "examples", "jinja", "plan", "batches", "logits", "gradients", "families"}));
    app.add_option("job", job);
    app.add_option("output", output);
    app.add_option("--set", overrides)->allow_extra_args(false);
    app.callback([&] {
      std::cout << (command == "families" ? muster::Json(muster::ModelTypes())
                    : command == "jinja"
                        ? muster::RenderAll(job)
                        : muster::Probe(command, muster::LoadJobFile(job, overrides), output));
    });
  });
}
