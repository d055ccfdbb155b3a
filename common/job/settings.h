// A job as code reads it. A v1::JobSpec is how it is stored and sent, and SettingsOf is the one
// place that interprets its text. Fields mean what the keys of their names do in keys.cc, which has
// the defaults; a comment marks those that don't follow from a name.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/units.h"
#include "common/job/choices.h"
#include "common/job/corpus.h"
#include "common/job/parallelism.h"
#include "common/job/sources.h"

namespace muster {

struct LoraSettings {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  std::vector<std::string> modules;  // Empty for every matrix of the layers.
  bool exports_adapter = false;
  bool trains_vocabulary = false;  // The embedding and the head train whole.
  bool keeps_base = false;         // Its adapter, on model.from, is the whole of its result.
  bool nf4_base = false;           // The layers' frozen matrices are held in four bits.
};

struct SwapSettings {
  int64_t vocab_size = 0;
  NewRowInit init{};
};

struct NewLanguage {
  std::string code;
  std::string like;  // The language whose tag its own starts as a copy of.
};

struct ModelSettings {
  std::string from;
  std::optional<JobSource> from_job;
  std::string revision;
  bool random_init = false;  // The model's weights are then neither needed nor fetched.
  std::optional<double> dropout;
  bool trim_vocabulary = false;
  std::optional<LoraSettings> lora;
  std::optional<SwapSettings> swap_tokenizer;
  std::vector<NewLanguage> add_languages;
  bool add_characters = false;

  bool ExtendsVocabulary() const { return add_characters || !add_languages.empty(); }
};

// The day that Llama 3.1's template has when it is given none.
inline constexpr std::chrono::year_month_day kUsualTemplateDate = std::chrono::July / 26 / 2024;

// All that turns a row into examples. The data cache sees no other setting.
struct ReadingSettings {
  // Templates, each empty if it isn't given.
  std::string source, target, text, prefix, language, task, group;
  std::string source_language, target_language;
  std::vector<std::string> choices;
  ChatFormat chat_format{};
  std::string template_date;
  std::vector<std::pair<std::string, std::string>> template_variables;
  int64_t rules = kNewestRules;
  bool every_reply = false;
  DataFormat format{};
  std::optional<char> delimiter;  // These three are absent if the contents are to tell.
  std::optional<bool> quotes;
  std::optional<bool> header;
  std::string sheet;
  AnswerKind answers{};
  std::vector<std::string> ignore;
  bool tags_target = false;  // The job itself, and not just a corpus, names the language to write.
  std::string encoding;
  bool skip_bad_rows = false;
  int64_t max_source_tokens = 0;
  int64_t max_target_tokens = 0;
  bool signs = false;    // Examples carry what finding near-duplicates takes.
  std::string identity;  // Equal only if all of the above are.

  // Jobs that began under the first rules must go on with the examples that they began with.
  bool FirstRules() const { return rules == 1; }
  bool operator==(const ReadingSettings&) const = default;
};

struct PartSettings {
  std::vector<Corpus> corpora;  // Empty if it has none, or if the job doesn't read them.
  double fraction = 0;          // The share of data.train that is held out for it.

  bool Has(Corpus::Origin origin) const {
    return std::ranges::count(corpora, origin, &Corpus::origin) > 0;
  }
};

struct DataSettings {
  bool trains = false;  // These three say what the job does with its data.
  bool needs_targets = false;
  Objective objective{};
  ByPart<PartSettings> parts;
  std::vector<Corpus> unread_training;  // Those of data.train, if the job doesn't read them.
  bool validates = false;               // data.validation isn't 0.
  std::optional<Part> tested;           // The part whose examples get predictions.
  int64_t most_tested = 0;              // generation.examples
  ReadingSettings reading;
  int64_t split_seed = 0;
  std::vector<std::string> languages;  // Case-folded.
  bool drop_too_long = false;
  int64_t min_source_tokens = 0;
  int64_t min_target_tokens = 0;
  std::optional<double> max_length_ratio;
  Deduplication deduplicate{};
  double similarity = 0;
  std::optional<int64_t> max_examples;
  double temperature = 0;
};

struct TrainSettings {
  std::optional<double> epochs;  // One of these three is set,
  std::optional<int64_t> steps, tokens;
  std::optional<int64_t> batch_size, batch_tokens;  // and one of these two.
  int64_t micro_batch_tokens = 0;
  OptimizerKind optimizer{};
  double learning_rate = 0;
  double final_learning_rate = 0;
  // Of the embedding, the head, the encoder, the decoder and the norms.
  std::array<double, 5> learning_rates{};
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  ScheduleKind schedule{};
  int64_t warmup_steps = 0;
  std::optional<double> warmup_ratio;
  double weight_decay = 0;
  double clip_norm = 0;
  double label_smoothing = 0;
  std::vector<int64_t> earlier_steps;
  TrainingPrecision precision{};
  UpdateRounding rounding{};
  int64_t embeddings_only_steps = 0;
  GradientFormat send_gradients = GradientFormat::kFp32;
  bool activation_checkpointing = false;
  bool sparse_head = false;
  int64_t seed = 0;
  int64_t parcels = 0;  // 0 unless train.reproducible is anywhere.

  bool SumsByParcel() const { return parcels > 0; }
  bool Multiplies16Bits() const {
    return precision != TrainingPrecision::kFp32 && precision != TrainingPrecision::kTf32;
  }
  bool StoresBf16() const { return precision == TrainingPrecision::kBf16; }
};

struct ValidationSettings {
  Interval every;  // Never a time.
  int64_t examples = 0;
  std::optional<int64_t> patience;
  bool keeps_best = false;
  std::string score;  // validation.metric, unless that is the loss.

  bool StopsAfter(int64_t validations_since_best) const {
    return patience && validations_since_best >= *patience;
  }
};

struct GenerationSettings {
  int64_t beams = 0;
  int64_t max_tokens = 0;
  double length_penalty = 0;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 0;
  int64_t batch_size = 0;
  std::optional<int64_t> no_repeat_ngram_size, min_tokens;
  std::optional<double> repetition_penalty;
  std::optional<bool> early_stopping;
  std::vector<std::string> from_model;  // Such as "beams".
  bool int8 = false;
};

struct ResourceSettings {
  int64_t min_ranks = 0;
  int64_t max_ranks = 0;
  int64_t priority = 0;
  uint64_t gpu_memory = 0;  // In bytes; 0 for any.
  std::vector<std::string> labels;
  std::optional<Seconds> time_limit;
};

struct CheckpointSettings {
  Interval every;
  int64_t keep = 0;
  int64_t replicas = 0;
  std::string folder;
  bool last = false;
};

struct ScoreSettings {
  ScoredForm form{};
  std::string sentencepiece;
};

struct RecoverySettings {
  bool live = false;
  int64_t max_restarts = 0;
  std::optional<Seconds> max_silence;
};

// What surrounds a command's program.
struct ProgramSettings {
  std::map<std::string, std::string> env;
  std::vector<std::string> secrets;  // Their names.
  std::vector<std::string> outputs;
  bool like_torchrun = false;
  std::string setup;
  std::vector<std::string> setup_files;
};

struct JobSettings {
  JobKind kind{};
  std::vector<std::string> command;
  std::string folder;
  ProgramSettings program;
  ModelSettings model;
  DataSettings data;
  TrainSettings train;
  ValidationSettings validation;
  GenerationSettings generation;
  ScoreSettings scores;
  ResourceSettings resources;
  Parallelism layout;
  bool picks_layout = false;  // parallel: auto
  CheckpointSettings checkpoint;
  RecoverySettings recovery;
  std::optional<StepRange> profiled_steps;

  bool Trains() const { return kind == JobKind::kTrain; }
  bool IsCommand() const { return kind == JobKind::kCommand; }
};

// Of a spec that the parser has accepted.
JobSettings SettingsOf(const v1::JobSpec& spec);

// The lines "name: value" of a key that takes a mapping.
std::vector<std::pair<std::string, std::string>> PairsIn(std::string_view lines);

// Whether a command's variable of this name depends on the rank, so that no job may set it.
bool IsLaunchVariable(std::string_view name);

// For those who only show a stored job.
JobKind KindOf(const v1::JobSpec& spec);
inline bool Trains(const v1::JobSpec& spec) { return KindOf(spec) == JobKind::kTrain; }
inline bool IsCommand(const v1::JobSpec& spec) { return KindOf(spec) == JobKind::kCommand; }
Parallelism LayoutOf(const v1::JobSpec& spec);

// True while the coordinator has a model or data to get from the Hub.
bool AwaitsHub(const JobSettings& settings, const v1::JobInputs& inputs);
// The same for one part of the data. Its files from the Hub all come at once.
bool AwaitsHub(const PartSettings& part, const FileList& files);
// A corpus that is an earlier job's predictions, which the job doesn't have yet.
struct AwaitedCorpus {
  Part part{};
  int place = 0;
  int64_t job = 0;
};
std::vector<AwaitedCorpus> AwaitedCorpora(const JobSettings& settings, const v1::JobInputs& inputs);

// The corpus that named the file. A file of the first release knows only the first.
const Corpus& CorpusOf(const PartSettings& part, int place);

// The same data, as a job that began today would read it.
DataSettings UnderNewestRules(DataSettings data);

}  // namespace muster
