#include <c10/core/InferenceMode.h>

#include <CLI/CLI.hpp>

#include "common/base/error.h"
#include "common/os/process.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/cli/named_model.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/weights/export.h"

namespace muster {
namespace {

struct MergeOptions {
  std::string model;
  std::string output;
  bool bf16 = false;
};

void Merge(const MergeOptions& options) {
  const c10::InferenceMode no_autograd;
  if (fs::exists(options.output) && !fs::is_empty(options.output))
    Fail(ErrorKind::kRefused, "{} isn't empty; choose another --output", options.output);
  const at::Device device = PrepareDevice(-1, UsableCores());
  NamedModel named(options.model, {options.bf16 ? "train.precision=bf16" : "train.precision=fp32"});
  const std::unique_ptr<Model> model = named.Load(device);
  const BlobStore store(fs::path(options.output) / ".muster-merge");
  const v1::ExportedModel merged = ModelExporter(named.job().settings.model, {}, named.pretrained(),
                                                 model->parameters, named.place())
                                       .Export(model->parameters.weights(), store);
  store.MoveOut(std::vector(merged.files().begin(), merged.files().end()), options.output);
  fs::remove_all(store.folder());
}

}  // namespace

void AddMergeCommand(CLI::App& app) {
  const auto options = std::make_shared<MergeOptions>();
  CLI::App* command = app.add_subcommand("merge", "Merge a LoRA adapter into its base");
  command->add_option("--model", options->model, "The adapter's folder or Hub name")->required();
  command->add_option("--output", options->output, "A new folder for the whole model")->required();
  command->add_flag("--bf16", options->bf16, "Write bfloat16, and not fp32");
  command->callback([options] { Merge(*options); });
}

}  // namespace muster
