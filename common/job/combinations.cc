#include "common/job/combinations.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/sources.h"

namespace muster {
namespace {

void CheckSources(const JobFile& job) {
  std::string key = "model.from";
  try {
    ParseJobSource(job.spec.model().from());
    for (const Part part : kParts) {
      key = "data." + NameOf(part);
      const std::string paths = PathsOf(job.spec, part);
      for (const std::string& line : Split(paths, "\n")) {
        for (const std::string& path : Split(line, kPairArrow)) {
          if (IsOnHub(path) != IsOnHub(paths))
            FailInvalid("its paths must all be local, or all on the Hub");
          if (IsOnHub(path)) ParseHubPath(path);
        }
      }
    }
  } catch (const Error& error) {
    FailInvalid("{}: {}: {}", job.Where(key), key, error.what());
  }
}

void Require(const JobFile& job, bool holds, const std::string& key, std::string_view rule) {
  if (!holds) FailInvalid("{}: {} {}", job.Where(key), key, rule);
}

void CheckAdaptation(const JobFile& job) {
  const v1::JobSpec& spec = job.spec;
  const v1::JobSpec::Model& model = spec.model();
  Require(job, model.lora().has_rank() || !job.origins.contains("model.lora"), "model.lora",
          "needs a rank, as in lora: {rank: 16}");
  Require(job, model.lora().has_rank() == model.has_lora(), "model.lora.rank",
          "is required for LoRA, as in lora: {rank: 16}");
  Require(job, SwapsTokenizer(spec) || !job.origins.contains("model.swap_tokenizer"),
          "model.swap_tokenizer", "needs a size, as in swap_tokenizer: {vocab_size: 32768}");
  Require(job, Trains(spec) || !model.has_lora(), "model.lora", "is for training; remove it");
  Require(job, Trains(spec) || !SwapsTokenizer(spec), "model.swap_tokenizer",
          "is for training; remove it");
  Require(job, !SwapsTokenizer(spec) || !model.trim_vocabulary(), "model.trim_vocabulary",
          "has nothing to trim from a tokenizer that is made for this data; remove it");
  Require(job, model.lora().export_() != "adapter" || KeepsItsBase(spec), "model.lora.export",
          "can't be adapter when the job also makes or changes other weights or the vocabulary; "
          "use merged");

  const v1::JobSpec::Train& train = spec.train();
  Require(job, train.precision() != "bf16" || train.optimizer() == "adamw", "train.precision",
          "bf16 needs the optimizer adamw; with adafactor use bf16-mixed");
  Require(job, train.precision() == "bf16" || train.rounding() == "compensated", "train.rounding",
          "is for weights in bfloat16; also set train.precision: bf16");
  Require(job, train.final_learning_rate() <= train.learning_rate(), "train.final_learning_rate",
          "is above train.learning_rate; lower it");
  Require(job,
          train.final_learning_rate() == 0 || train.schedule() == "linear" ||
              train.schedule() == "cosine",
          "train.final_learning_rate", "needs the schedule linear or cosine");
  Require(job,
          !spec.data().has_text() || (train.objective() != "replies" && spec.kind() != "generate"),
          "data.text", "makes documents, and this job needs inputs; use data.source");
}

void CheckLayout(const JobFile& job) {
  const v1::JobSpec::Parallel& keys = job.spec.parallel();
  Require(job,
          !keys.auto_() || !(keys.has_shard() || keys.has_tensor() || keys.has_pipeline() ||
                             keys.has_host_optimizer()),
          "parallel.auto", "picks the section's other keys; remove it, or them");
  Require(job, keys.tensor() * keys.pipeline() <= 1024, "parallel.pipeline",
          "and parallel.tensor together need more than 1024 ranks; lower one");
}

}  // namespace

bool Applies(std::string_view key, const v1::JobSpec& spec) {
  if (key == "command" || key == "folder" || key == "checkpoint.folder") return IsCommand(spec);
  if (!IsCommand(spec)) return true;
  const std::string_view section = key.substr(0, key.find('.'));
  return section == "name" || section == "kind" || section == "resources" ||
         section == "recovery" || (section == "checkpoint" && key != "checkpoint.every");
}

void CheckCombinations(const JobFile& job) {
  const v1::JobSpec& spec = job.spec;
  const auto require = [&](bool holds, const std::string& key, std::string_view rule) {
    Require(job, holds, key, rule);
  };
  for (const auto& [key, where] : job.origins) {
    require(Applies(key, spec), key,
            IsCommand(spec) ? "means nothing to a command; remove it"
                            : "is for commands; add `kind: command`, or remove it");
  }
  CheckLayout(job);
  const auto& ranks = spec.resources().ranks();
  require(ranks.min() <= ranks.max(), "resources.ranks.min",
          std::format("is {}, above max, which is {}; lower one or raise the other", ranks.min(),
                      ranks.max()));
  if (IsCommand(spec)) {
    require(spec.has_command(), "command", "is required, as in command: [python, train.py]");
    require(spec.recovery().mode() != "live", "recovery.mode",
            "can't be live for a command, whose ranks all start again; remove it");
    return;
  }

  require(!spec.model().from().empty(), "model.from",
          "is required, as in model: {from: google/mt5-small}");
  const Part tested = TestedPart(spec).value_or(Part::kTrain);
  if (Trains(spec) || FractionOf(spec, tested) > 0) {
    require(spec.data().has_train(), "data.train", "is required, as in data: {train: train.jsonl}");
  } else {
    require(spec.data().has_train() || tested != Part::kTrain, "data.test",
            "is required, as in data: {test: test.jsonl}");
  }
  CheckSources(job);
  CheckAdaptation(job);

  const bool validates = ParseNumber(spec.data().validation()) != 0;
  require(FractionOf(spec, Part::kValidation) + FractionOf(spec, Part::kTest) < 1, "data.test",
          "and data.validation together leave nothing to train on; lower one");
  require(validates || spec.data().test() != "validation", "data.test",
          "names the validation set, but there is none; set data.validation");
  for (const auto& [used, key] :
       {std::pair(spec.validation().has_patience(), "validation.patience"),
        std::pair(spec.validation().keep() == "best", "validation.keep")}) {
    require(
        !used || !Trains(spec) || (validates && spec.validation().examples() > 0), key,
        "needs validation during training; set data.validation and validation.examples above 0");
  }

  const v1::JobSpec::Generation& generation = spec.generation();
  const bool samples = generation.temperature() > 0;
  require(!samples || generation.beams() == 1, "generation.temperature",
          "turns on sampling, which uses no beams; remove one of the two");
  require(samples || generation.top_k() == 0, "generation.top_k",
          "is for sampling; also set generation.temperature");
  require(samples || generation.top_p() == 1, "generation.top_p",
          "is for sampling; also set generation.temperature");

  require(
      Trains(spec) || !spec.model().trim_vocabulary(), "model.trim_vocabulary",
      "is for training; here it would tell the model which pieces the answers use, so remove it");
  require(Trains(spec) || !spec.profile().has_steps(), "profile.steps",
          "names training steps, and this job has none; remove it");
}

}  // namespace muster
