#include "worker/trainer/setup/model_setup.h"

#include <ATen/Parallel.h>

#include <set>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/models/modules.h"
#include "common/os/memory.h"
#include "common/plan/planner.h"
#include "worker/trainer/kernels/cpu/cpu_backend.h"
#include "worker/trainer/kernels/dispatch.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/layers/lora.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

std::unique_ptr<Model> BuildWithLora(const TransformerSpec& model, const Operations& dense,
                                     const LoraOptions& options) {
  RequireModules(model, options.modules);
  return std::make_unique<Model>(model, LoraOperations(dense, options));
}

double MemoryOf(at::Device device) {
  if (!device.is_cpu()) return static_cast<double>(GpuMemoryBytes(device));
  const MemoryReading host = ReadMemory();
  return static_cast<double>(host.bytes == 0 ? UINT64_MAX : host.bytes + host.swap_bytes);
}

Rounding RoundingOf(const TrainSettings& train) {
  if (!train.StoresBf16() || train.rounding == UpdateRounding::kNearest) return Rounding::kNearest;
  return train.rounding == UpdateRounding::kStochastic ? Rounding::kStochastic
                                                       : Rounding::kCompensated;
}

}  // namespace

Precision PrecisionOf(const TrainSettings& train, at::Device device) {
  if (train.precision == TrainingPrecision::kFp16Mixed) return Precision::kFp16;
  if (train.precision == TrainingPrecision::kFp32) return Precision::kFp32;
  if (train.precision == TrainingPrecision::kTf32) return Precision::kTf32;
  if (!SupportsBf16(device))
    throw UnfitMachine(
        std::format("train.precision is {}, but the {} has no bfloat16; use fp32 or fp16-mixed",
                    NameIn(kPrecisionNames, train.precision), HardwareName(device)));
  return Precision::kBf16;
}

std::vector<std::string> WarningsFor(const JobSettings& settings, at::Device device) {
  std::vector<std::string> warnings;
  if (device.is_cpu()) return warnings;
  if (settings.train.precision == TrainingPrecision::kFp16Mixed && !HasTensorCores(device)) {
    warnings.push_back(
        std::format("the {} has no tensor cores, so train.precision: fp16-mixed gains no speed on "
                    "it; use fp32, unless memory is short",
                    HardwareName(device)));
  }
  if (settings.generation.int8) {
    warnings.push_back(
        std::format("generation.precision: int8 is for CPUs, so the {} generates as it would "
                    "without it; remove it",
                    HardwareName(device)));
  }
  return warnings;
}

Hardware OwnHardware(at::Device device, int ranks) {
  return {
      .ranks = ranks,
      .gpu = !device.is_cpu(),
      .memory = MemoryOf(device),
      .speed = device.is_cpu() ? kAssumedThreadSpeed * at::get_num_threads() : kAssumedGpuSpeed};
}

std::unique_ptr<Model> AllocateModel(const PlannedJob& job, RankPlace& place, at::Device device) {
  const JobSettings& settings = job.settings;
  const Hardware hardware = OwnHardware(device, place.coordinate().ranks);
  // Linux would grant the memory, and kill the process later with no word of why.
  const std::string why = WhyItCannotFit(job, hardware);
  if (!why.empty()) throw UnfitMachine(why);
  if (place.by_parcel() && device.is_cpu() && &CpuKernels() == &BaselineKernels()) {
    throw UnfitMachine(
        "train.reproducible is anywhere, but this processor has no AVX2, and would round "
        "differently; use other machines, or same_cluster");
  }
  if (place.coordinate().vocabulary_parts() > job.model.vocabulary.size)
    FailInvalid(
        "the vocabulary has fewer tokens than there are ranks to shard it; use fewer ranks");
  const auto operations = place.MakeOperations(PrecisionOf(settings.train, device));
  const std::optional<LoraSettings>& lora = settings.model.lora;
  auto model = lora ? BuildWithLora(job.model, *operations,
                                    {lora->rank, lora->alpha, lora->modules,
                                     lora->trains_vocabulary, lora->nf4_base})
                    : std::make_unique<Model>(job.model, *operations);
  place.Divide(*model, CutPipeline(job.model, job.workload, place.coordinate().layout.pipeline));
  model->parameters.Allocate(device, /*with_gradients=*/settings.Trains(),
                             settings.train.StoresBf16() ? at::kBFloat16 : at::kFloat);
  double multiplied = 0;
  model->parameters.ForEach([&](const ParameterInfo& info) {
    if (!info.sparse && !info.nf4) multiplied += static_cast<double>(info.held.size());
  });
  model->parameters.SetRoomToRound(hardware.HasRoomToRound(multiplied));
  return model;
}

void LoadWeights(const JobSettings& settings, const TensorMap& stored, Parameters& parameters,
                 const Parameters::Choice& which) {
  const auto drawn = [&](bool wanted) {
    return [&, wanted](const ParameterInfo& info) {
      return which(info) && ((info.adapter && !stored.contains(info.name)) ||
                             settings.model.random_init) == wanted;
    };
  };
  parameters.InitializeRandomly(settings.train.seed, drawn(true));
  CopyWeights(stored, parameters, drawn(false));
}

std::unique_ptr<Optimizer> MakeOptimizer(const JobSettings& settings,
                                         const Parameters& parameters) {
  const TrainSettings& train = settings.train;
  if (train.optimizer == OptimizerKind::kAdafactor) return MakeAdafactor(parameters);
  return MakeAdamW(parameters,
                   {.beta1 = train.beta1,
                    .beta2 = train.beta2,
                    .epsilon = train.epsilon,
                    .rounding = RoundingOf(train),
                    .rounding_key = RandomKey(train.seed, RandomUse::kRounding)},
                   settings.layout.host_optimizer);
}

}  // namespace muster
