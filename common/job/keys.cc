// The declarations behind settings.h.
#include "common/error.h"
#include "common/job/settings.h"
#include "common/job/text_template.h"
#include "common/plan/parallelism.h"
#include "common/text.h"
#include "common/units.h"

namespace muster {
namespace {

void CheckName(std::string_view text) {
  if (text.size() > 200 || text != Printable(text) || text.find_first_of("\t\n") != text.npos) {
    FailInvalid("must be one line of at most 200 bytes");
  }
}

void CheckHeldOut(std::string_view text) {
  const auto fraction = ParseNumber(text);
  if (fraction && (*fraction < 0 || *fraction >= 1)) {
    FailInvalid("must be a fraction from 0 to below 1, such as 0.1, or a path; got {}",
                Quoted(text));
  }
}

void CheckValidationInterval(std::string_view text) {
  const auto interval = ParseInterval(text);
  if (interval && interval->unit != Interval::Unit::kSeconds) return;
  FailInvalid(R"(must be such as "1 epoch", "200 steps" or "10M tokens", and not a time, which )"
              "would let the machine's speed choose the best model; got {}",
              Quoted(text));
}

void CheckEncoding(std::string_view text) {
  if (!IsEncoding(std::string(text)))
    FailInvalid("must name an encoding, such as windows-1252 or gb18030; got {}", Quoted(text));
}

void CheckTemplate(std::string_view text) { static_cast<void>(TextTemplate(text)); }

void CheckInterval(std::string_view text) {
  if (ParseInterval(text)) return;
  FailInvalid(R"(must be an amount with its unit, such as 5m, "200 steps" or "10M tokens"; got {})",
              Quoted(text));
}

void CheckProfiledSteps(std::string_view text) {
  const auto steps = ParseStepRange(text);
  if (steps && steps->last - steps->first < 20) return;
  FailInvalid("must be a step or a range of at most 20, such as 10-12; got {}", Quoted(text));
}

void CheckSize(std::string_view text) {
  const auto bytes = ParseBytes(text);
  if (!bytes || *bytes < 1'000'000)
    FailInvalid("must be a size of at least 1MB, such as 10GB; got {}", Quoted(text));
}

void CheckFullPath(std::string_view text) {
  if (!text.starts_with('/'))
    FailInvalid("must be a full path on the coordinator's machine; got {}", Quoted(text));
}

void CheckInnerPath(std::string_view text) {
  if (!StaysInside(text))
    FailInvalid("must be a path inside the working folder, with no `..`; got {}", Quoted(text));
}

std::vector<Setting> Declare() {
  return {
      {.key = "name",
       .help = "Shown in lists. Defaults to the job file's name.",
       .check = CheckName},
      {.key = "kind",
       .default_value = "train",
       .help = "`evaluate` writes predictions and scores them; `generate` only writes them; "
               "`command` runs any program.",
       .choices = {"train", "evaluate", "generate", "command"}},
      {.key = "command",
       .help = "For `kind: command`: a program and its arguments, or one line for `sh`.",
       .words = true},
      {.key = "folder",
       .help = "What a command gets as its working folder. Defaults to the job file's."},
      {.key = "model.from",
       .help = "Required. A Hub name, a folder relative to the job file, or `job:ID`."},
      {"model.revision", "main", "The branch, tag or commit of a Hub model."},
      {.key = "model.init",
       .default_value = "pretrained",
       .help = "`random` uses only the model's config and tokenizer.",
       .choices = {"pretrained", "random"}},
      {"model.dropout", "", "Defaults to the model's own.", 0, 0.99},
      {"model.trim_vocabulary", "false",
       "Keeps only the pieces that the data uses: a smaller, faster model."},
      {"model.lora.rank", "", "Turns on LoRA, which trains only adapters of this rank.", 1, 4096},
      {"model.lora.alpha", "",
       "Adapters are scaled by this over the rank. Twice the rank by default.", 1e-6, 1e6},
      {.key = "model.lora.modules",
       .help = "Such as `[q_proj, v_proj]`. Defaults to every matrix of the layers.",
       .list = true},
      {.key = "model.lora.export",
       .help = "A whole model, `merged`, by default; or an `adapter` for PEFT.",
       .choices = {"merged", "adapter"}},
      {"model.swap_tokenizer.vocab_size", "",
       "Learns a tokenizer of this size from the training text: 32768 if only `init` is given.",
       300, 1e6},
      {.key = "model.swap_tokenizer.init",
       .help = "Where new tokens' rows come from: `focus` by default.",
       .choices = {"focus", "mean", "random"}},
      {.key = "data.train",
       .help =
           "Required for training. A file, glob, folder or `hf://datasets/…`, or a list of them.",
       .list = true},
      {.key = "data.validation",
       .help = "A fraction of `data.train` to hold out, or paths. 0.1 for training; 0 for none.",
       .check = CheckHeldOut,
       .list = true},
      {.key = "data.test",
       .default_value = "0",
       .help = "What to generate for and score: a fraction, paths, or `validation`.",
       .check = CheckHeldOut,
       .list = true},
      {.key = "data.source",
       .help = "The model's input, as a template over columns.",
       .check = CheckTemplate},
      {.key = "data.target", .help = "The model's output, likewise.", .check = CheckTemplate},
      {.key = "data.text",
       .help = "A document, likewise. Defaults to a `text` column, or a line of a text file.",
       .check = CheckTemplate},
      {.key = "data.choices",
       .help = "A question's choices: a template for each, or one column that holds a list.",
       .check = CheckTemplate,
       .list = true},
      {.key = "data.chat_format",
       .default_value = "auto",
       .help = "How a decoder-only model is prompted: by its chat template, with `plain` labels, "
               "or with `none`.",
       .choices = {"auto", "plain", "none"}},
      {.key = "data.prefix",
       .help = "Goes before the input, and outlasts old turns.",
       .check = CheckTemplate},
      {.key = "data.language",
       .help = "Defaults to a `language`, `lang` or `language_code` column.",
       .check = CheckTemplate},
      {.key = "data.task", .help = "Defaults to a `task` column.", .check = CheckTemplate},
      {.key = "data.group",
       .help = "Rows for which this is equal stay on one side of the split.",
       .check = CheckTemplate},
      {"data.split_seed", "", "Seeds the split and samples. Defaults to `train.seed`.", 0, 0x1p63},
      {.key = "data.replies",
       .default_value = "last",
       .help = "Which replies of a conversation are examples.",
       .choices = {"last", "every"}},
      {.key = "data.header",
       .default_value = "auto",
       .help = "Whether a CSV or TSV file names its columns.",
       .choices = {"auto", "true", "false"}},
      {.key = "data.encoding",
       .help = "Of text that is neither UTF-8 nor UTF-16.",
       .check = CheckEncoding},
      {.key = "data.bad_rows",
       .default_value = "fail",
       .help = "`skip` counts them and goes on.",
       .choices = {"fail", "skip"}},
      {.key = "data.languages", .help = "A list of the only languages to keep.", .list = true},
      {"data.max_source_tokens", "512", "Longer inputs lose their end. Counts `</s>`.", 2, 16384},
      {"data.max_target_tokens", "256",
       "Longer outputs lose their end; documents are cut into pieces. Counts `</s>`.", 2, 16384},
      {.key = "data.too_long",
       .default_value = "cut",
       .help = "`drop` leaves out training examples that would lose an end.",
       .choices = {"cut", "drop"}},
      {"data.min_source_tokens", "1",
       "Training examples with shorter inputs are dropped. Counts `</s>`.", 1, 16384},
      {"data.min_target_tokens", "1", "Likewise for outputs; 2 drops the empty ones.", 1, 16384},
      {"data.max_length_ratio", "",
       "Drops training examples with one side this many times the other.", 1, 1e6},
      {.key = "data.deduplicate",
       .default_value = "none",
       .help = "Drops repeated training examples.",
       .choices = {"none", "exact", "near"}},
      {"data.similarity", "0.8", "From which two examples are near-duplicates.", 0.6, 1},
      {"data.max_examples", "", "Trains on a sample of this size.", 1, 1e9},
      {"data.temperature", "1", "Languages are drawn in proportion to size^(1/temperature).", 0.1,
       1e6},
      {.key = "train.objective",
       .default_value = "auto",
       .help = "The loss is on outputs (`replies`), on all of a document (`text`), or on hidden "
               "`spans` of one.",
       .choices = {"auto", "replies", "text", "spans"}},
      {"train.epochs", "", "Passes over the data: 3, unless `steps` or `tokens` is given.", 1e-6,
       1e6},
      {"train.steps", "", "Optimiser steps, in place of `epochs`.", 1, 1e9},
      {"train.tokens", "", "Source and target tokens, in place of `epochs`.", 1, 1e13},
      {"train.batch_size", "",
       "Examples in one step, over all ranks together: 32, unless `batch_tokens` is given.", 1,
       1e6},
      {"train.batch_tokens", "", "About how many tokens a step has, in place of `batch_size`.", 1,
       1e9},
      {"train.micro_batch_tokens", "4096",
       "The most tokens that a rank works on at once, which bounds memory. A longer example goes "
       "alone.",
       1, 1e7},
      {.key = "train.optimizer",
       .default_value = "adamw",
       .help = "PyTorch's AdamW, or Transformers' Adafactor, which needs half the memory.",
       .choices = {"adamw", "adafactor"}},
      {"train.learning_rate", "3e-4", "The schedule's peak.", 0, 1e3},
      {"train.final_learning_rate", "0", "Where a linear or cosine schedule ends.", 0, 1e3},
      {"train.learning_rates.embedding", "", "The embedding's own peak, and a tied head's.", 0,
       1e3},
      {"train.learning_rates.head", "", "An untied head's.", 0, 1e3},
      {"train.learning_rates.encoder", "", "The encoder's, but for its norms.", 0, 1e3},
      {"train.learning_rates.decoder", "", "The decoder's, likewise.", 0, 1e3},
      {"train.learning_rates.norms", "", "The norms'.", 0, 1e3},
      {"train.beta1", "0.9", "AdamW's decay of the gradient's running mean.", 0, 0.999999},
      {"train.beta2", "0.999", "Decay of its running mean square.", 0, 0.999999},
      {"train.epsilon", "1e-8", "Added to the update's denominator.", 1e-30, 1},
      {.key = "train.schedule",
       .default_value = "linear",
       .help = "How the rate falls after the warm-up, as in Transformers.",
       .choices = {"linear", "cosine", "constant", "inverse_sqrt"}},
      {"train.warmup_steps", "",
       "Steps over which the rate rises from zero: 100, unless `warmup_ratio` is given.", 0, 1e9},
      {"train.warmup_ratio", "", "The same as a share of all steps, rounded up.", 0, 1},
      {"train.weight_decay", "0", "Not applied to norms or position biases.", 0, 10},
      {"train.clip_norm", "1", "The largest gradient norm; 0 turns clipping off.", 0, 1e9},
      {.key = "train.precision",
       .default_value = "fp32",
       .help = "Of matrix products; with `bf16`, of weights, gradients and the optimiser too.",
       .choices = {"fp32", "bf16", "bf16-mixed", "fp16-mixed"}},
      {.key = "train.rounding",
       .default_value = "compensated",
       .help = "Of updates in `bf16`. `nearest` loses the small ones.",
       .choices = {"compensated", "stochastic", "nearest"}},
      {"train.embeddings_only_steps", "0",
       "In this many first steps, only the embedding and the head train.", 0, 1e9},
      {.key = "train.send_gradients",
       .default_value = "fp32",
       .help = "`bf16` halves what ranks send each other.",
       .choices = {"fp32", "bf16"}},
      {"train.activation_checkpointing", "false", "Saves memory by computing each layer twice."},
      {"train.seed", "42", "Seeds the order, dropout, sampling and random weights.", 0, 0x1p63},
      {.key = "validation.every",
       .help = "`1 epoch`, `200 steps` or `10M tokens`. Defaults to `checkpoint.every`, or to each "
               "epoch if that is a time.",
       .check = CheckValidationInterval},
      {"validation.examples", "512",
       "The most to use each time; 0 validates only at the end, which uses all.", 0, 1e9},
      {"validation.patience", "", "Stops after this many validations with no new best.", 1, 1e9},
      {.key = "validation.keep",
       .help = "The weights to test and export. `best` if `patience` is set, or else `last`.",
       .choices = {"best", "last"}},
      {"generation.beams", "1", "1 is greedy search.", 1, 64},
      {"generation.max_tokens", "", "Counts `</s>`. Defaults to `data.max_target_tokens`.", 1,
       16384},
      {"generation.length_penalty", "1", "A beam's score is divided by its length to this power.",
       -5, 5},
      {"generation.temperature", "0", "Above 0, tokens are sampled, by `train.seed`.", 0, 100},
      {"generation.top_k", "0", "Samples among this many of the likeliest tokens; 0 for all.", 0,
       1e9},
      {"generation.top_p", "1", "Samples among the likeliest tokens that add up to this.", 0, 1},
      {"generation.batch_size", "16",
       "Examples that a rank generates at once, which bounds memory.", 1, 4096},
      {"generation.examples", "", "Uses a sample of the test set, of this size.", 1, 1e9},
      {.key = "scores.normalize",
       .default_value = "none",
       .help = "`nfc` composes both sides' accents before scoring.",
       .choices = {"none", "nfc"}},
      {"resources.ranks.min", "",
       "With fewer slots the job waits. `ranks: N` sets both. Defaults to `parallel`'s `tensor` × "
       "`pipeline`, which is 1.",
       1, 1024},
      {"resources.ranks.max", "", "The job grows to this many. Defaults to `min`.", 1, 1024},
      {"resources.priority", "0", "A higher one goes first, and makes lower ones save and wait.",
       -100, 100},
      {.key = "resources.gpu_memory",
       .help = "Such as `10GB`. Each rank gets a GPU with that much free.",
       .check = CheckSize},
      {.key = "resources.labels",
       .help = "Only workers with all of these `--label`s get its ranks.",
       .list = true},
      {.key = "parallel.shard",
       .default_value = "none",
       .help =
           "What ranks divide, and no longer each hold whole. Each choice adds to the one before.",
       .choices = {kShardingNames.begin(), kShardingNames.end()}},
      {"parallel.tensor", "1", "Ranks that share each layer's heads and inner features.", 1, 1024},
      {"parallel.pipeline", "1", "Ranks that each take a run of the layers.", 1, 1024},
      {"parallel.host_optimizer", "false", "Keeps AdamW's state in host memory, and off the GPU."},
      {"parallel.auto", "", "Takes the layout that `jobctl plan` picks. Also `parallel: auto`."},
      {.key = "checkpoint.every",
       .default_value = "5m",
       .help = "A time, `200 steps`, `10M tokens` or `1 epoch`.",
       .check = CheckInterval},
      {"checkpoint.keep", "2", "How many of the latest checkpoints to keep, beside the best.", 1,
       1000},
      {"checkpoint.replicas", "2",
       "Copies of each, on different machines where there are several. The coordinator has one.", 1,
       16},
      {.key = "checkpoint.mirror",
       .help = "A lasting folder, on the coordinator's machine, that keeps a backup of the job.",
       .check = CheckFullPath},
      {.key = "checkpoint.folder",
       .help = "Where a command saves, inside its working folder: `checkpoints` by default.",
       .check = CheckInnerPath},
      {.key = "recovery.mode",
       .default_value = "live",
       .help = "`live` recovers from the surviving ranks' memory. `checkpoint` always restarts "
               "every rank from disk.",
       .choices = {"live", "checkpoint"}},
      {"recovery.max_restarts", "10", "Unplanned failures that the job survives.", 0, 1e6},
      {.key = "profile.steps",
       .help = "Such as `10-12`. Writes `trace.json`, for Perfetto.",
       .check = CheckProfiledSteps},
  };
}

}  // namespace

std::span<const Setting> Settings() {
  static const std::vector<Setting> kSettings = Declare();
  return kSettings;
}

}  // namespace muster
