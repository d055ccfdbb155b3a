#include "common/job/combinations.h"

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/job_key.h"
#include "common/job/layout_keys.h"
#include "common/job/sources.h"

namespace muster {
namespace {

void CheckSources(const JobFile& job) {
  std::string key;
  try {
    for (const Part part : kParts) {
      key = "data." + NameOf(part);
      for (const Corpus& corpus : job.settings.data.parts[part].corpora) {
        for (const std::string& path : Split(corpus.path, kPairArrow)) {
          if (IsOnHub(path)) ParseHubPath(path);
        }
        if (corpus.weight != 1 && part != Part::kTrain)
          FailInvalid("a weight is for training data; remove it");
        if (job.settings.data.reading.FirstRules() &&
            (corpus.reading || corpus.reverse || corpus.both_ways))
          FailInvalid("under data.rules: 1 an item is only a path; remove that key");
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
  const JobSettings& settings = job.settings;
  const ModelSettings& model = settings.model;
  Require(job, model.lora || !job.origins.contains("model.lora"), "model.lora",
          "needs a rank, as in lora: {rank: 16}");
  Require(job, model.lora || !job.spec.model().has_lora(), "model.lora.rank",
          "is required for LoRA, as in lora: {rank: 16}");
  Require(job, model.swap_tokenizer || !job.origins.contains("model.swap_tokenizer"),
          "model.swap_tokenizer", "needs a size, as in swap_tokenizer: {vocab_size: 32768}");
  Require(job, settings.Trains() || !model.lora, "model.lora", "is for training; remove it");
  Require(job, settings.Trains() || !model.swap_tokenizer, "model.swap_tokenizer",
          "is for training; remove it");
  Require(job, settings.Trains() || !model.add_characters, "model.add_characters",
          "is for training; remove it");
  for (const auto& [used, key] : {std::pair(!model.add_languages.empty(), "model.add_languages"),
                                  std::pair(model.add_characters, "model.add_characters")}) {
    Require(job, !used || !model.swap_tokenizer, key,
            "adds to the tokenizer that model.swap_tokenizer replaces; remove one of the two");
  }
  Require(job, !model.swap_tokenizer || !model.trim_vocabulary, "model.trim_vocabulary",
          "has nothing to trim from a tokenizer that is made for this data; remove it");
  Require(job, !model.lora || !model.lora->exports_adapter || model.lora->keeps_base,
          "model.lora.export",
          "can't be adapter when the job also makes or changes other weights or the vocabulary; "
          "use merged");

  const TrainSettings& train = settings.train;
  Require(job, !train.StoresBf16() || train.optimizer == OptimizerKind::kAdamW, "train.precision",
          "bf16 needs the optimizer adamw; with adafactor use bf16-mixed");
  Require(job, train.StoresBf16() || train.rounding == UpdateRounding::kCompensated,
          "train.rounding", "is for weights in bfloat16; also set train.precision: bf16");
  Require(job, train.final_learning_rate <= train.learning_rate, "train.final_learning_rate",
          "is above train.learning_rate; lower it");
  Require(job,
          train.final_learning_rate == 0 || train.schedule == ScheduleKind::kLinear ||
              train.schedule == ScheduleKind::kCosine,
          "train.final_learning_rate", "needs the schedule linear or cosine");
  Require(job,
          settings.data.reading.text.empty() ||
              (settings.data.objective != Objective::kReplies && settings.data.needs_targets),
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

void CheckReproducibility(const JobFile& job) {
  const JobSettings& settings = job.settings;
  const TrainSettings& train = settings.train;
  if (!train.SumsByParcel()) {
    return Require(job, !job.spec.train().has_parcels(), "train.parcels",
                   "is for train.reproducible: anywhere; set that, or remove it");
  }
  const auto refuse = [&](bool asked, const std::string& what) {
    Require(job, !asked, "train.reproducible",
            std::format("is anywhere, which doesn't cover {}; remove one or the other", what));
  };
  const v1::JobSpec::Train& keys = job.spec.train();
  refuse(train.precision != TrainingPrecision::kFp32, "train.precision: " + keys.precision());
  refuse(train.optimizer != OptimizerKind::kAdamW, "train.optimizer: " + keys.optimizer());
  refuse(train.send_gradients != GradientFormat::kFp32,
         "train.send_gradients: " + keys.send_gradients());
  refuse(train.sparse_head, "train.head: sparse");
  refuse(settings.model.lora && settings.model.lora->nf4_base, "model.lora.base: nf4");
  refuse(settings.model.swap_tokenizer.has_value(), "model.swap_tokenizer");
  refuse(settings.generation.int8 && !settings.validation.score.empty(),
         "generation.precision: int8 with a validation.metric other than loss");
  refuse(settings.resources.max_ranks > kVocabularyBlocks,
         std::format("resources.ranks above {}", kVocabularyBlocks));
  const std::string layout = WhatParcelsRuleOut(settings, settings.layout);
  refuse(!layout.empty(), layout);
}

}  // namespace

void CheckCombinations(const JobFile& job) {
  const JobSettings& settings = job.settings;
  const DataSettings& data = settings.data;
  const auto require = [&](bool holds, const std::string& key, std::string_view rule) {
    Require(job, holds, key, rule);
  };
  for (const auto& [key, where] : job.origins) {
    require(AnyKeyAt(key, [&](const JobKey& each) { return each.AppliesTo(job.spec); }), key,
            settings.IsCommand() ? "means nothing to a command; remove it"
                                 : "is for commands; add `kind: command`, or remove it");
  }
  CheckLayout(job);
  const ResourceSettings& resources = settings.resources;
  require(resources.min_ranks <= resources.max_ranks, "resources.ranks.min",
          std::format("is {}, above max, which is {}; lower one or raise the other",
                      resources.min_ranks, resources.max_ranks));
  if (settings.IsCommand()) {
    require(!settings.command.empty(), "command", "is required, as in command: [python, train.py]");
    require(!settings.program.setup.empty() || settings.program.setup_files.empty(), "setup.files",
            "lists what setup.run reads, and there is none; add it");
    for (const std::string& name : settings.program.secrets) {
      require(!settings.program.env.contains(name), "env",
              std::format("gives a value to the secret {}, for all to see; remove it", name));
    }
    require(!settings.recovery.live, "recovery.mode",
            "can't be live for a command, whose ranks all start again; remove it");
    return;
  }

  require(!settings.model.from.empty(), "model.from",
          "is required, as in model: {from: google/mt5-small}");
  const Part tested = data.tested.value_or(Part::kTrain);
  if (settings.Trains() || data.parts[tested].fraction > 0) {
    require(job.spec.data().has_train(), "data.train",
            "is required, as in data: {train: train.jsonl}");
  } else {
    require(job.spec.data().has_train() || tested != Part::kTrain, "data.test",
            "is required, as in data: {test: test.jsonl}");
  }
  CheckSources(job);
  CheckAdaptation(job);
  CheckReproducibility(job);

  require(data.parts.validation.fraction + data.parts.test.fraction < 1, "data.test",
          "and data.validation together leave nothing to train on; lower one");
  require(data.validates || data.tested != Part::kValidation, "data.test",
          "names the validation set, but there is none; set data.validation");
  for (const auto& [used, key] :
       {std::pair(settings.validation.patience.has_value(), "validation.patience"),
        std::pair(!settings.validation.score.empty(), "validation.metric"),
        std::pair(settings.validation.keeps_best, "validation.keep")}) {
    require(
        !used || !settings.Trains() || (data.validates && settings.validation.examples > 0), key,
        "needs validation during training; set data.validation and validation.examples above 0");
  }

  require(settings.validation.score != "bleu_spm" || !settings.scores.sentencepiece.empty(),
          "validation.metric", "is bleu_spm, which needs a tokenizer; set scores.sentencepiece");

  const GenerationSettings& generation = settings.generation;
  const bool samples = generation.temperature > 0;
  require(!samples || generation.beams == 1, "generation.temperature",
          "turns on sampling, which uses no beams; remove one of the two");
  require(samples || generation.top_k == 0, "generation.top_k",
          "is for sampling; also set generation.temperature");
  require(samples || generation.top_p == 1, "generation.top_p",
          "is for sampling; also set generation.temperature");

  require(
      settings.Trains() || !settings.model.trim_vocabulary, "model.trim_vocabulary",
      "is for training; here it would tell the model which pieces the answers use, so remove it");
  require(settings.Trains() || !settings.profiled_steps, "profile.steps",
          "names training steps, and this job has none; remove it");
}

}  // namespace muster
