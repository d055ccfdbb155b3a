// The declarations behind job_key.h.
#include <absl/strings/ascii.h>

#include <set>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/choices.h"
#include "common/job/corpus.h"
#include "common/job/job_key.h"
#include "common/job/parallelism.h"
#include "common/job/settings.h"
#include "common/job/text_template.h"
#include "common/os/address.h"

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
  CheckCorpora(text);
}

void CheckDelimiter(std::string_view text) {
  if (!ParseDelimiter(text))
    FailInvalid("must be tab, or one ASCII character that is no quote or line break; got {}",
                Quoted(text));
}

void CheckRisingSteps(std::string_view text) {
  int64_t before = 0;
  for (const std::string& line : Split(text, "\n")) {
    const int64_t steps = ParseCount(line).value_or(0);
    if (steps <= std::exchange(before, steps))
      FailInvalid("must list numbers of steps, each above the one before; got {}", Quoted(line));
  }
}

void CheckValidationInterval(std::string_view text) {
  const auto interval = ParseInterval(text);
  if (interval && interval->unit != Interval::Unit::kSeconds) return;
  FailInvalid(
      R"(must be an amount with its unit, such as "1 epoch", "200 steps" or "10M tokens"{}; got {})",
      interval ? ", and not a time, which would let the machine's speed choose the best model" : "",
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

void CheckDuration(std::string_view text) {
  if (ParseDuration(text).value_or(Seconds()) < Seconds(1))
    FailInvalid("must be a time of at least 1s, such as 30m, 12h or 2d; got {}", Quoted(text));
}

void CheckMirror(std::string_view text) {
  if (!text.starts_with('/') && !ParseS3Address(text))
    FailInvalid("must be a full path on the coordinator's machine, or s3://BUCKET/FOLDER; got {}",
                Quoted(text));
}

void CheckInnerPath(std::string_view text) {
  if (!StaysInside(text))
    FailInvalid("must be a path inside the working folder, with no `..`; got {}", Quoted(text));
}

void CheckInnerPaths(std::string_view text) {
  for (const std::string& line : Split(text, "\n")) CheckInnerPath(line);
}

void CheckVariableName(const std::string& name) {
  const auto suits = [](char x) { return absl::ascii_isalnum(x) || x == '_'; };
  // The name isn't shown, as it may be a secret's value that was put in the wrong place.
  if (name.empty() || name.size() > 200 || absl::ascii_isdigit(name[0]) ||
      !std::ranges::all_of(name, suits))
    FailInvalid("has a name that no variable can have; use letters, digits and _, as in HF_HOME");
  if (IsLaunchVariable(name))
    FailInvalid("has {}, which Muster sets for each rank; remove it", name);
}

void CheckEnvironment(std::string_view text) {
  if (text.size() > 100'000) FailInvalid("is longer than the limit of 100 kB");
  for (const Json variables = ParseJson(text, "env"); const auto& each : variables.items())
    CheckVariableName(each.key());
}

void CheckSecrets(std::string_view text) {
  const std::vector<std::string> names = Split(text, "\n");
  if (names.size() > 100) FailInvalid("has more than the limit of 100 names");
  std::ranges::for_each(names, CheckVariableName);
}

void CheckNewLanguages(std::string_view text) {
  std::set<std::string> codes;
  for (const auto& [code, like] : PairsIn(text)) {
    const auto suits = [](char x) { return absl::ascii_isalnum(x) || x == '_' || x == '-'; };
    if (like.empty())
      FailInvalid("must give each new language one to start from, as in {{niv_Cyrl: rus_Cyrl}}");
    if (code.size() < 2 || code.size() > 40 || !absl::ascii_isalpha(code[0]) ||
        !std::ranges::all_of(code, suits))
      FailInvalid(
          "has {}; a code is 2 to 40 of ASCII's letters, digits, _ and -, and starts with a letter",
          Quoted(code));
    if (!codes.insert(code).second) FailInvalid("has {} twice; keep one", code);
  }
}

void CheckVariables(std::string_view text) {
  for (const auto& [name, value] : PairsIn(text)) {
    const auto suits = [](char x) { return absl::ascii_isalnum(x) || x == '_'; };
    if (name.empty() || value.empty() || absl::ascii_isdigit(name[0]) ||
        !std::ranges::all_of(name, suits))
      FailInvalid("must give each name a value, as in {{enable_thinking: false}}");
  }
}

void CheckDate(std::string_view text) {
  if (!ParseDate(text)) FailInvalid("must be a date such as 2025-03-31; got {}", Quoted(text));
}

void CheckModelsKeys(std::string_view text) {
  for (const std::string& line : Split(text, "\n")) {
    for (const std::string& key : Split(line, ",")) {
      if (key != "beams" && key != "length_penalty" && key != "max_tokens" && key != "none")
        FailInvalid("may list beams, length_penalty and max_tokens, or be none; got {}",
                    Quoted(key));
    }
  }
}

std::vector<std::string> Words(const auto& names) { return {names.begin(), names.end()}; }

std::vector<std::string> ValidationMetrics() {
  std::vector<std::string> names = {"loss"};
  names.insert(names.end(), kTextMetricNames.begin(), kTextMetricNames.end());
  names.insert(names.end(), kChoiceMetricNames.begin(), kChoiceMetricNames.end());
  return names;
}

std::vector<JobKey> Declare() {
  using enum JobKey::Effect;
  using enum JobKey::Scope;
  return {
      {.key = "name",
       .help = "The job's name in lists and reports. It defaults to the job file's name.",
       .check = CheckName,
       .effect = kNothing,
       .scope = kAll},
      {.key = "kind",
       .default_value = "train",
       .help = "What the job does: `train` trains a model, `evaluate` writes predictions and "
               "scores them, `generate` only writes them, and `command` runs any program.",
       .choices = Words(kKindNames),
       .scope = kAll},
      {.key = "command",
       .help = "The program that a job of `kind: command` runs, as a list with its arguments or as "
               "one line for `sh`.",
       .words = true,
       .scope = kCommands},
      {.key = "folder",
       .help = "The folder that is sent along with a command, as its working folder. It defaults "
               "to the job file's folder.",
       .scope = kCommands},
      {.key = "env",
       .help = "Environment variables for a command, as in `{WANDB_PROJECT: mt}`. `--set` and "
               "`--sweep` take one as `env.NAME`.",
       .check = CheckEnvironment,
       .variables = true,
       .scope = kCommands},
      {.key = "secrets",
       .help = "The names of variables whose values a command gets from the submitter's shell. No "
               "spec, log, page or backup shows the values.",
       .check = CheckSecrets,
       .list = true,
       .scope = kCommands},
      {.key = "outputs",
       .help = "The files and folders to keep when a command ends, from every rank. They are paths "
               "or globs in its working folder.",
       .check = CheckInnerPaths,
       .list = true,
       .scope = kCommands},
      {.key = "launcher",
       .help = "With `torchrun`, a command's ranks on one machine share their cards and their "
               "folder, and get torchrun's `LOCAL_` variables. It defaults to `isolated`, where "
               "each seems alone on its machine.",
       .choices = {"isolated", "torchrun"},
       .scope = kCommands},
      {.key = "setup.run",
       .help = "Lines for `sh` that make a command's environment. They run once on each worker, "
               "and again when they or their files change. It can also be written `setup: TEXT`.",
       .scope = kCommands},
      {.key = "setup.files",
       .help = "The files and folders that `setup.run` reads, beside those that it names.",
       .check = CheckInnerPaths,
       .list = true,
       .scope = kCommands},
      {.key = "model.from",
       .help = "The model to start from, which is required: a Hub name, a folder relative to the "
               "job file, or `job:ID` for an earlier job's result."},
      {"model.revision", "main", "The branch, tag or commit of a model on the Hub."},
      {.key = "model.init",
       .default_value = "pretrained",
       .help = "With `random`, training starts from random weights, and uses only the model's "
               "config and tokenizer.",
       .choices = {"pretrained", "random"}},
      {"model.dropout", "",
       "The dropout rate during training. It defaults to the rate in the model's config. Where "
       "that has several, this replaces the one called `dropout`, and 0 turns them all off.",
       0, 0.99},
      {"model.trim_vocabulary", "false",
       "If true, the model keeps only the tokens that the training text uses, which makes it "
       "smaller and "
       "faster."},
      {.key = "model.add_languages",
       .help = "New language tags, each with the language whose embedding it starts as a copy of, "
               "such as `{niv_Cyrl: rus_Cyrl}`.",
       .check = CheckNewLanguages,
       .mapping = true},
      {"model.add_characters", "",
       "If true, each character of the training text that the tokenizer would make unknown gets a "
       "token of its own."},
      {"model.lora.rank", "",
       "The rank of LoRA's adapters. Setting it turns LoRA on, so that only the adapters train.", 1,
       4096},
      {"model.lora.alpha", "",
       "LoRA's adapters are scaled by this number over their rank. It defaults to twice the rank.",
       1e-6, 1e6},
      {"model.lora.dropout", "",
       "The dropout rate on what LoRA's adapters read, as PEFT's `lora_dropout`. By default there "
       "is none.",
       0, 0.99},
      {.key = "model.lora.modules",
       .help = "The matrices that get a LoRA adapter, such as `[q_proj, v_proj]`. By default every "
               "matrix of the layers gets one.",
       .list = true},
      {.key = "model.lora.export",
       .help = "A LoRA job exports a whole model with the adapters `merged` in, which is the "
               "default, or an `adapter` for PEFT.",
       .choices = {"merged", "adapter"}},
      {.key = "model.lora.base",
       .help = "With `nf4`, the frozen matrices of the layers are held in four bits, as in QLoRA. "
               "The default, `full`, holds them as `train.precision` says.",
       .choices = {"full", "nf4"}},
      {"model.swap_tokenizer.vocab_size", "",
       "The size of a new tokenizer, learned from the training text, that replaces the model's "
       "own. It is 32768 if only `model.swap_tokenizer.init` is given.",
       300, 1e6},
      {.key = "model.swap_tokenizer.init",
       .help = "How the embeddings of a new tokenizer's tokens are first set. The default, "
               "`focus`, mixes those of similar old tokens.",
       .choices = Words(kNewRowInitNames)},
      {.key = "data.train",
       .help = "The training data: a file, a glob, a folder, `a.en -> a.de` for aligned files, "
               "`hf://datasets/…`, or `job:ID` for an earlier job's predictions. Several can be "
               "listed, and each may be a mapping with its `path` and keys of its own.",
       .check = CheckCorpora,
       .list = true,
       .corpora = true},
      {.key = "data.validation",
       .help = "The validation data: paths, or a fraction of `data.train` to hold out. A training "
               "job holds out 0.1 by default, and 0 turns validation off.",
       .check = CheckHeldOut,
       .list = true,
       .corpora = true},
      {.key = "data.test",
       .default_value = "0",
       .help = "The data to generate predictions for and score: paths, a fraction of `data.train` "
               "to hold out, or the word `validation`.",
       .check = CheckHeldOut,
       .list = true,
       .corpora = true},
      {"data.config", "",
       "For a data set whose card lists several configurations, the one to read, such as `de-en`."},
      {.key = "data.source",
       .help = "A template over a row's columns that gives the model's input, such as `{title}: "
               "{text}`. Well-known column names need none.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.target",
       .help =
           "A template over a row's columns that gives the output to learn, such as `{summary}`.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.text",
       .help = "A template over a row's columns that gives a document, for training on plain text. "
               "It defaults to a `text` column, or to each line of a text file.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.choices",
       .help = "The choices of a multiple-choice question: a template for each choice, or one for "
               "a column that holds them as a list.",
       .check = CheckTemplate,
       .list = true,
       .effect = kExamples},
      {.key = "data.chat_format",
       .default_value = "auto",
       .help = "How a decoder-only model is prompted: `auto` follows its chat template, `plain` "
               "uses labels such as `Assistant:`, and `none` adds nothing.",
       .choices = Words(kChatFormatNames),
       .effect = kExamples},
      {.key = "data.template_variables",
       .help = "Variables for the model's chat template, such as `{enable_thinking: false}`.",
       .check = CheckVariables,
       .mapping = true,
       .effect = kExamples},
      {.key = "data.template_date",
       .help = "The day that a chat template takes for today. It defaults to 2024-07-26, so that a "
               "job gives the same model whenever it runs.",
       .check = CheckDate,
       .effect = kExamples},
      {.key = "data.rules",
       .default_value = std::to_string(kNewestRules),
       .help = "The version of Muster's rules for turning rows into tokens. A job keeps the one "
               "that it began with. Under 1, a chat template is guessed at, each file decides how "
               "it is read, and held-out text can leak into training.",
       .min = 1,
       .max = kNewestRules,
       .effect = kExamples},
      {.key = "data.source_language",
       .help = "The language of the input, for a model that is told it, such as `rus_Cyrl` or a "
               "template like `{from}`. It defaults to a `source_language` or `src_lang` column.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.target_language",
       .help = "The language to write, for a model that is told it. It may be a template, and "
               "defaults to a `target_language` or `tgt_lang` column.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.prefix",
       .help = "A template for text to put before every input, such as `translate to {language}: "
               "`. The prefix stays when a long conversation is shortened.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.language",
       .help = "A template that gives each row's language, for scores and sampling by language. It "
               "defaults to a `language`, `lang` or `language_code` column.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.task",
       .help = "A template that gives each row's task, for scores by task. It defaults to a `task` "
               "column.",
       .check = CheckTemplate,
       .effect = kExamples},
      {.key = "data.group",
       .help = "A template, such as `{document_id}`. Rows for which it gives the same text stay on "
               "the same side of the train and test split.",
       .check = CheckTemplate,
       .effect = kExamples},
      {"data.split_seed", "",
       "The seed that chooses the held-out rows and any samples. It defaults to that of a job that "
       "`model.from` names, or else to `train.seed`.",
       0, 0x1p63},
      {.key = "data.replies",
       .default_value = "last",
       .help = "A conversation gives one example for its `last` reply, or one for `every` reply.",
       .choices = {"last", "every"},
       .effect = kExamples},
      {.key = "data.format",
       .help = "How text files are read: as a `text` on each line, a `table`, `json` or `tmx`. By "
               "default the name tells, or else the contents.",
       .choices = Words(kDataFormatNames),
       .effect = kExamples},
      {.key = "data.delimiter",
       .help = "The character between a table's cells, or the word `tab`. By default it is told "
               "from the contents.",
       .check = CheckDelimiter,
       .effect = kExamples},
      {.key = "data.quotes",
       .help = "If `true`, quotation marks round a table's cell aren't part of its text. By "
               "default that holds in CSV, and in TSV where the file shows a need for them.",
       .choices = {"auto", "true", "false"},
       .effect = kExamples},
      {.key = "data.sheet",
       .help = "The name of the sheet to read from an Excel workbook. It defaults to the first.",
       .effect = kExamples},
      {.key = "data.answers",
       .help =
           "How the answer to a multiple-choice question names its choice: by its `label`, "
           "`text` or `letter`, or by its number. By default it is the way that fits every row.",
       .choices = Words(kAnswerKindNames),
       .effect = kExamples},
      {.key = "data.ignore",
       .help = "Columns, and parts of turns, that are meant to go unused, so that no warning names "
               "them.",
       .list = true,
       .effect = kExamples},
      {.key = "data.header",
       .default_value = "auto",
       .help = "This says whether the first row of a CSV or TSV file names its columns. With "
               "`auto`, that is told from the contents.",
       .choices = {"auto", "true", "false"},
       .effect = kExamples},
      {.key = "data.encoding",
       .help =
           "The encoding of data files that aren't in a Unicode encoding, such as `windows-1252`.",
       .check = CheckEncoding,
       .effect = kExamples},
      {.key = "data.bad_rows",
       .default_value = "fail",
       .help = "A row that can't be read makes the job `fail`, or with `skip` is counted in a "
               "warning and left out.",
       .choices = {"fail", "skip"},
       .effect = kExamples},
      {.key = "data.languages",
       .help = "The only languages to keep. Rows in any other language are left out.",
       .list = true},
      {.key = "data.max_source_tokens",
       .default_value = "512",
       .help = "The most tokens in an input, counting the end token. A longer input is truncated.",
       .min = 2,
       .max = 16384,
       .effect = kExamples},
      {.key = "data.max_target_tokens",
       .default_value = "256",
       .help = "The most tokens in an output, counting the end token. A longer output is "
               "truncated, and a "
               "longer document is cut into pieces.",
       .min = 2,
       .max = 16384,
       .effect = kExamples},
      {.key = "data.too_long",
       .default_value = "cut",
       .help = "A training example that is over a length limit is `cut` to fit, or with `drop` is "
               "left out.",
       .choices = {"cut", "drop"}},
      {"data.min_source_tokens", "1",
       "A training example is left out if its input has fewer tokens than this, counting the end "
       "token.",
       1, 16384},
      {"data.min_target_tokens", "1",
       "A training example is left out if its output has fewer tokens than this, counting the end "
       "token. So 2 leaves out empty outputs.",
       1, 16384},
      {"data.max_length_ratio", "",
       "A training example is left out if one of its sides is over this many times as long as the "
       "other.",
       1, 1e6},
      {.key = "data.deduplicate",
       .default_value = "none",
       .help = "Repeated training examples are left out: `exact` repeats, or `near` ones too.",
       .choices = Words(kDeduplicationNames)},
      {"data.similarity", "0.8",
       "Two examples count as near-duplicates if their Jaccard similarity reaches this number.",
       0.6, 1},
      {"data.max_examples", "",
       "If this is set, the job trains on a random sample of so many examples.", 1, 1e9},
      {"data.temperature", "1",
       "Languages are sampled in proportion to size^(1/temperature), so a number above 1 gives "
       "small languages a larger share.",
       0.1, 1e6},
      {.key = "train.objective",
       .default_value = "auto",
       .help = "What the loss is computed on: each row's output (`replies`), all of a document "
               "(`text`), or hidden `spans` of a document, as in T5's pretraining.",
       .choices = Words(kObjectiveNames)},
      {"train.epochs", "",
       "The number of passes over the training data. It is 3 unless `train.steps` or "
       "`train.tokens` is given.",
       1e-6, 1e6},
      {"train.steps", "", "The number of optimiser steps to train for, in place of `train.epochs`.",
       1, 1e9},
      {"train.tokens", "",
       "The number of input and output tokens to train on, in place of `train.epochs`.", 1, 1e13},
      {.key = "train.earlier_steps",
       .help = "The lengths at which the job has ended before. Steps up to each keep the learning "
               "rates that they had then. `jobctl extend` sets it.",
       .check = CheckRisingSteps,
       .list = true},
      {"train.batch_size", "",
       "The global batch size: the examples in one optimiser step, over all ranks together. It is "
       "32 unless `train.batch_tokens` is given.",
       1, 1e6},
      {"train.batch_tokens", "",
       "The global batch size as an approximate number of tokens, in place of `train.batch_size`.",
       1, 1e9},
      {"train.micro_batch_tokens", "4096",
       "The most tokens in one forward and backward pass. A larger batch is split with gradient "
       "accumulation, so lowering this saves memory and leaves the batch size as it is.",
       1, 1e7},
      {.key = "train.optimizer",
       .default_value = "adamw",
       .help = "The optimiser: PyTorch's AdamW, or Transformers' Adafactor, with which training "
               "needs about half the memory.",
       .choices = Words(kOptimizerNames)},
      {"train.learning_rate", "3e-4",
       "The peak learning rate, which is reached at the end of the warm-up.", 0, 1e3},
      {"train.final_learning_rate", "0",
       "The learning rate at which a linear or cosine schedule ends.", 0, 1e3},
      {"train.learning_rates.embedding", "",
       "The peak learning rate of the embedding, and of a head that is tied to it. It defaults to "
       "`train.learning_rate`.",
       0, 1e3},
      {"train.learning_rates.head", "",
       "The peak learning rate of an untied output head. It defaults to `train.learning_rate`.", 0,
       1e3},
      {"train.learning_rates.encoder", "",
       "The peak learning rate of the encoder, apart from its normalisation layers. It defaults to "
       "`train.learning_rate`.",
       0, 1e3},
      {"train.learning_rates.decoder", "",
       "The peak learning rate of the decoder, apart from its normalisation layers. It defaults to "
       "`train.learning_rate`.",
       0, 1e3},
      {"train.learning_rates.norms", "",
       "The peak learning rate of the normalisation layers. It defaults to `train.learning_rate`.",
       0, 1e3},
      {"train.beta1", "0.9", "The decay rate of AdamW's running mean of the gradient.", 0,
       0.999999},
      {"train.beta2", "0.999", "The decay rate of AdamW's running mean of the squared gradient.", 0,
       0.999999},
      {"train.epsilon", "1e-8",
       "The small number that AdamW adds to the denominator of its update.", 1e-30, 1},
      {.key = "train.schedule",
       .default_value = "linear",
       .help = "How the learning rate falls after the warm-up. The schedules are those of "
               "Transformers.",
       .choices = Words(kScheduleNames)},
      {"train.warmup_steps", "",
       "The number of steps over which the learning rate rises from zero. It is 100 unless "
       "`train.warmup_ratio` is given.",
       0, 1e9},
      {"train.warmup_ratio", "",
       "The length of the warm-up as a share of all steps, rounded up, in place of "
       "`train.warmup_steps`.",
       0, 1},
      {"train.weight_decay", "0",
       "The optimiser's weight decay. It isn't applied to normalisation layers or position biases.",
       0, 10},
      {"train.label_smoothing", "",
       "The share of each label that is spread evenly over the vocabulary, as in PyTorch. The "
       "losses that are reported stay the plain cross-entropy. By default there is none.",
       0, 0.99},
      {"train.clip_norm", "1", "Gradients are clipped to this norm. 0 turns clipping off.", 0, 1e9},
      {.key = "train.precision",
       .default_value = "fp32",
       .help = "The `-mixed` precisions run matrix products in 16 bits and keep fp32 weights. Pure "
               "`bf16` also keeps the weights, gradients and optimiser state in 16 bits. `tf32` is "
               "`fp32` with faster and coarser products on Ampere and newer cards.",
       .choices = Words(kPrecisionNames)},
      {.key = "train.head",
       .help = "With `sparse`, the output head's backward pass visits only each token's likely "
               "entries, and approximates the rest. That is faster for a pretrained model with a "
               "large vocabulary. The default is `exact`.",
       .choices = {"exact", "sparse"}},
      {.key = "train.reproducible",
       .help = "With `anywhere`, the weights are the same on any number of ranks, and faster ranks "
               "get more of the work. With `same_cluster`, the default, they are the same for one "
               "number of ranks and one kind of processor.",
       .choices = {"same_cluster", "anywhere"}},
      {"train.parcels", "",
       "Under `train.reproducible: anywhere`, the parts that a step is cut into, and so the most "
       "ranks that share its layers. The default is 8.",
       1, 4096},
      {.key = "train.rounding",
       .default_value = "compensated",
       .help = "How updates are rounded under `train.precision: bf16`. With `nearest`, small "
               "updates are lost.",
       .choices = Words(kRoundingNames)},
      {"train.embeddings_only_steps", "0",
       "For this many steps at the start, only the embedding and the output head train.", 0, 1e9},
      {.key = "train.send_gradients",
       .default_value = "fp32",
       .help = "The precision in which ranks exchange gradients. `bf16` halves the traffic, and "
               "`int8` takes a quarter, with stochastic rounding.",
       .choices = Words(kGradientFormatNames)},
      {"train.activation_checkpointing", "false",
       "If true, each layer is computed again in the backward pass, which saves memory. "
       "Transformers calls this gradient checkpointing."},
      {"train.seed", "42",
       "The seed for the order of examples, dropout, sampling and random weights.", 0, 0x1p63},
      {.key = "validation.every",
       .help = "How often to validate, such as `1 epoch`, `200 steps` or `10M tokens`. It defaults "
               "to `checkpoint.every`, or to each epoch if that is a time.",
       .check = CheckValidationInterval},
      {"validation.examples", "512",
       "The most examples to validate on during training. With 0 the job validates only at its "
       "end, where it always uses them all.",
       0, 1e9},
      {.key = "validation.metric",
       .help = "What decides the best weights and `validation.patience`: the `loss`, which is the "
               "default, or a score, for which the job generates at each validation.",
       .choices = ValidationMetrics()},
      {"validation.patience", "",
       "Training stops early after this many validations in a row with no new best.", 1, 1e9},
      {.key = "validation.keep",
       .help = "The weights to test and export: the `best` by `validation.metric`, or the "
               "`last`. The default is `best` if there is a patience or the metric is a score.",
       .choices = {"best", "last"}},
      {"generation.beams", "1", "The number of beams in beam search. 1 is greedy search.", 1, 64},
      {"generation.max_tokens", "",
       "The most tokens to generate for an example, counting the end token. It defaults to "
       "`data.max_target_tokens`.",
       1, 16384},
      {"generation.length_penalty", "1",
       "In beam search, a beam's score is divided by its length to this power.", -5, 5},
      {"generation.min_tokens", "",
       "The fewest tokens to generate before the end token. It defaults to the model's setting, or "
       "to 0.",
       0, 16384},
      {"generation.no_repeat_ngram_size", "",
       "No run of this many tokens may come twice, and 0 allows any. It defaults to the model's "
       "setting, or to 0.",
       0, 1000},
      {"generation.repetition_penalty", "",
       "Above 1, tokens that have already come are less likely, as in Transformers. It defaults to "
       "the model's setting, or to 1.",
       0.01, 100},
      {"generation.early_stopping", "",
       "If true, beam search ends as soon as it has as many whole outputs as beams. It defaults to "
       "the model's setting, or to false."},
      {.key = "generation.from_model",
       .help = "Those of `beams`, `length_penalty` and `max_tokens` that the model's "
               "`generation_config.json` may set, or `none`. It defaults to those that the job "
               "doesn't set. It has no effect on T5, mT5, Llama and Mistral.",
       .check = CheckModelsKeys,
       .list = true},
      {"generation.temperature", "0",
       "A temperature above 0 turns on sampling, which `train.seed` seeds.", 0, 100},
      {"generation.top_k", "0",
       "Sampling draws from only this many of the likeliest tokens. 0 means all of them.", 0, 1e9},
      {"generation.top_p", "1",
       "Sampling draws from only the likeliest tokens whose probabilities add up to this number.",
       0, 1},
      {.key = "generation.precision",
       .help = "With `int8`, a CPU generates with its matrices in 8 bits, which is faster and "
               "changes some outputs. The default, `auto`, follows `train.precision`.",
       .choices = {"auto", "int8"}},
      {"generation.batch_size", "16",
       "The number of examples that a rank generates for at once. Lowering it saves memory.", 1,
       4096},
      {"generation.examples", "",
       "If this is set, only a random sample of so many test examples gets predictions.", 1, 1e9},
      {.key = "scores.normalize",
       .default_value = "none",
       .help = "With `nfc`, predictions and references are put in Unicode's composed form before "
               "they are scored. `nfkc` also evens out full-width forms, ligatures and the like.",
       .choices = Words(kScoredFormNames)},
      {"scores.sentencepiece", "",
       "The path of a SentencePiece model, such as FLORES-200's. It adds the score `bleu_spm`, "
       "which papers call spBLEU."},
      {.key = "resources.ranks.min",
       .help =
           "The fewest ranks that the job runs on, each with one GPU or CPU slot. "
           "`resources.ranks: N` "
           "sets both ends. It defaults to `parallel.tensor` × `parallel.pipeline`, which is 1.",
       .min = 1,
       .max = 1024,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "resources.ranks.max",
       .help = "The most ranks that an elastic job grows to when slots are free. It defaults to "
               "`resources.ranks.min`.",
       .min = 1,
       .max = 1024,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "resources.priority",
       .default_value = "0",
       .help = "A job with a higher priority starts first, and can make lower ones save and wait.",
       .min = -100,
       .max = 100,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "resources.gpu_memory",
       .help = "Each rank gets a GPU with at least this much free memory, such as `10GB`.",
       .check = CheckSize,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "resources.labels",
       .help = "The job runs only on workers that were started with all of these `--label`s.",
       .list = true,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "resources.time_limit",
       .help = "After holding slots for this long, such as `12h`, the job saves and pauses. "
               "`jobctl resume` gives it as long again.",
       .check = CheckDuration,
       .effect = kPlacement,
       .scope = kAll},
      {.key = "parallel.shard",
       .default_value = "none",
       .help =
           "Which tensors are split across the data-parallel ranks to save memory: the "
           "`vocabulary`'s, also the `optimizer`'s state as in ZeRO-1, or `all` as in FSDP and "
           "ZeRO-3. A job with no `parallel` section gets `vocabulary` if that sends much less.",
       .choices = Words(kShardingNames),
       .effect = kPlacement},
      {.key = "parallel.tensor",
       .default_value = "1",
       .help = "The degree of tensor parallelism: how many ranks split each layer's attention "
               "heads and "
               "feed-forward features.",
       .min = 1,
       .max = 1024,
       .effect = kPlacement},
      {.key = "parallel.pipeline",
       .default_value = "1",
       .help = "The degree of pipeline parallelism: how many ranks each take a run of the layers.",
       .min = 1,
       .max = 1024,
       .effect = kPlacement},
      {.key = "parallel.host_optimizer",
       .default_value = "false",
       .help = "If true, AdamW's state is offloaded from the GPU to the machine's memory.",
       .effect = kPlacement},
      {.key = "parallel.auto",
       .help = "If true, the job takes the layout that `jobctl plan` picks. It can also be written "
               "`parallel: auto`.",
       .effect = kPlacement},
      {.key = "checkpoint.every",
       .default_value = "5m",
       .help =
           "How often to save a checkpoint, such as `5m`, `200 steps`, `10M tokens` or `1 epoch`.",
       .check = CheckInterval,
       .effect = kNothing},
      {.key = "checkpoint.keep",
       .default_value = "2",
       .help =
           "The number of latest checkpoints to keep. The one that validated best is kept as well.",
       .min = 1,
       .max = 1000,
       .effect = kNothing,
       .scope = kAll},
      {.key = "checkpoint.last",
       .help = "If true, a checkpoint is saved after the last step too, so that `jobctl extend` "
               "has no steps to repeat.",
       .effect = kNothing},
      {.key = "checkpoint.replicas",
       .default_value = "2",
       .help = "The number of copies of each checkpoint and of the job's results, counting the "
               "coordinator's. They go on different machines where there are several.",
       .min = 1,
       .max = 16,
       .effect = kNothing,
       .scope = kAll},
      {.key = "checkpoint.mirror",
       .help = "A lasting folder on the coordinator's machine, or an `s3://` address, in which a "
               "backup of the job is kept up to date.",
       .check = CheckMirror,
       .effect = kNothing,
       .scope = kAll},
      {.key = "checkpoint.folder",
       .help = "The folder, inside a command's working folder, in which the command saves. It "
               "defaults to `checkpoints`.",
       .check = CheckInnerPath,
       .effect = kNothing,
       .scope = kCommands},
      {.key = "recovery.mode",
       .default_value = "live",
       .help = "After a failure, `live` goes on from the surviving ranks' memory, and `checkpoint` "
               "restarts every rank from the last checkpoint.",
       .choices = {"live", "checkpoint"},
       .effect = kNothing,
       .scope = kAll},
      {.key = "recovery.max_restarts",
       .default_value = "10",
       .help = "The number of unplanned failures that the job survives before it fails.",
       .min = 0,
       .max = 1e6,
       .effect = kNothing,
       .scope = kAll},
      {.key = "recovery.max_silence",
       .help = "If no rank of a command prints, reports or saves anything for this long, such as "
               "`20m`, it counts as hung and starts again.",
       .check = CheckDuration,
       .effect = kNothing,
       .scope = kCommands},
      {.key = "profile.steps",
       .help = "The steps to trace, such as `10-12`. The job then writes `trace.json`, which "
               "Perfetto opens.",
       .check = CheckProfiledSteps,
       .effect = kNothing},
  };
}

}  // namespace

std::span<const JobKey> JobKeys() {
  static const std::vector<JobKey> kKeys = Declare();
  return kKeys;
}

}  // namespace muster
