#include "worker/trainer/loop/model_setup.h"

#include <ATen/Parallel.h>

#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/sources.h"
#include "common/os/memory.h"
#include "common/plan/planner.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/weights/export.h"

namespace muster {
namespace {

std::unique_ptr<Model> BuildWithLora(const TransformerSpec& model, const Operations& dense,
                                     const LoraOptions& options) {
  const std::set<std::string> known =
      AdaptedModules(Model(model, LoraOperations(dense, {.rank = 1})).parameters);
  for (const std::string& name : options.modules) {
    if (known.contains(name)) continue;
    FailInvalid("model.lora.modules has {}, and this model doesn't; it has {}", Quoted(name),
                Join(std::vector(known.begin(), known.end())));
  }
  return std::make_unique<Model>(model, LoraOperations(dense, options));
}

double MemoryOf(at::Device device) {
  if (!device.is_cpu()) return static_cast<double>(GpuMemoryBytes(device));
  const MemoryReading host = ReadMemory();
  return static_cast<double>(host.bytes == 0 ? UINT64_MAX : host.bytes + host.swap_bytes);
}

Rounding RoundingOf(const v1::JobSpec::Train& train) {
  if (train.precision() != "bf16" || train.rounding() == "nearest") return Rounding::kNearest;
  return train.rounding() == "stochastic" ? Rounding::kStochastic : Rounding::kCompensated;
}

}  // namespace

Precision PrecisionOf(const v1::JobSpec& spec, at::Device device) {
  const std::string& name = spec.train().precision();
  if (name == "fp16-mixed") return Precision::kFp16;
  if (!name.starts_with("bf16")) return Precision::kFp32;
  if (!SupportsBf16(device))
    throw UnfitMachine(
        std::format("train.precision is {}, but the {} has no bfloat16; use fp32 or fp16-mixed",
                    name, HardwareName(device)));
  return Precision::kBf16;
}

Hardware OwnHardware(at::Device device, int ranks) {
  return {
      .ranks = ranks,
      .gpu = !device.is_cpu(),
      .memory = MemoryOf(device),
      .speed = device.is_cpu() ? kAssumedThreadSpeed * at::get_num_threads() : kAssumedGpuSpeed};
}

std::unique_ptr<Model> AllocateModel(const PlannedJob& job, RankPlace& place, at::Device device) {
  const v1::JobSpec& spec = job.spec;
  // Linux would grant the memory, and kill the process later with no word of why.
  const std::string why = WhyItCannotFit(job, OwnHardware(device, place.coordinate().ranks));
  if (!why.empty()) throw UnfitMachine(why);
  if (place.coordinate().vocabulary_parts() > job.model.vocabulary.size)
    FailInvalid(
        "the vocabulary has fewer tokens than there are ranks to shard it; use fewer ranks");
  const auto operations = place.MakeOperations(PrecisionOf(spec, device));
  const std::optional<LoraOptions> lora = LoraOptionsOf(spec);
  auto model = lora ? BuildWithLora(job.model, *operations, *lora)
                    : std::make_unique<Model>(job.model, *operations);
  place.Divide(*model, CutPipeline(job.model, job.workload, place.coordinate().layout.pipeline));
  model->parameters.Allocate(device, /*with_gradients=*/Trains(spec),
                             spec.train().precision() == "bf16" ? at::kBFloat16 : at::kFloat);
  return model;
}

void LoadWeights(const v1::JobSpec& spec, const Pretrained& pretrained, bool only_fixed,
                 const Parameters& parameters) {
  const auto drawn = [&](bool wanted) {
    return [&, wanted](const ParameterInfo& info) {
      return (!only_fixed || parameters.IsFixed(info)) &&
             (info.adapter || spec.model().init() == "random") == wanted;
    };
  };
  parameters.InitializeRandomly(spec.train().seed(), drawn(true));
  pretrained.CopyWeightsTo(parameters, drawn(false));
}

std::unique_ptr<Optimizer> MakeOptimizer(const v1::JobSpec& spec, const Parameters& parameters) {
  const v1::JobSpec::Train& train = spec.train();
  if (train.optimizer() == "adafactor") return MakeAdafactor(parameters);
  return MakeAdamW(parameters,
                   {.beta1 = train.beta1(),
                    .beta2 = train.beta2(),
                    .epsilon = train.epsilon(),
                    .rounding = RoundingOf(train),
                    .rounding_key = RandomKey(train.seed(), RandomUse::kRounding)},
                   spec.parallel().host_optimizer());
}

}  // namespace muster
