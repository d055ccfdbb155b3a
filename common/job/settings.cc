#include "common/job/settings.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/job/job_key.h"

namespace muster {
namespace {

// A section that the job doesn't use has no word, and gets the first choice.
template <typename Enum>
Enum ChoiceOf(const auto& names, const std::string& word) {
  return static_cast<Enum>((std::ranges::find(names, word) - names.begin()) % std::ssize(names));
}

template <typename Value>
std::optional<Value> If(bool given, Value value) {
  return given ? std::optional(value) : std::nullopt;
}

std::vector<std::string> WordsIn(std::string list) {
  std::ranges::replace(list, '\n', ',');
  return Split(list, ",");
}

ModelSettings ModelSettingsOf(const v1::JobSpec& spec) {
  const v1::JobSpec::Model& keys = spec.model();
  ModelSettings model{.from = keys.from(),
                      .from_job = ParseJobSource(keys.from()),
                      .revision = keys.revision(),
                      .random_init = keys.init() == "random",
                      .dropout = If(keys.has_dropout(), keys.dropout()),
                      .trim_vocabulary = keys.trim_vocabulary(),
                      .add_characters = keys.add_characters()};
  for (const auto& [code, like] : PairsIn(keys.add_languages()))
    model.add_languages.push_back({code, like});
  if (const auto& swap = keys.swap_tokenizer(); swap.has_vocab_size())
    model.swap_tokenizer = {swap.vocab_size(), ChoiceOf<NewRowInit>(kNewRowInitNames, swap.init())};
  if (const auto& lora = keys.lora(); lora.has_rank()) {
    const bool vocabulary = model.swap_tokenizer || model.ExtendsVocabulary() ||
                            spec.train().embeddings_only_steps() > 0;
    model.lora = {.rank = lora.rank(),
                  .alpha = lora.alpha(),
                  .dropout = lora.dropout(),
                  .modules = WordsIn(lora.modules()),
                  .exports_adapter = lora.export_() == "adapter",
                  .trains_vocabulary = vocabulary,
                  .keeps_base = !model.random_init && !model.trim_vocabulary && !vocabulary,
                  .nf4_base = lora.base() == "nf4"};
  }
  return model;
}

ReadingSettings ReadingSettingsOf(const v1::JobSpec& spec, bool tags_target) {
  const v1::JobSpec::Data& keys = spec.data();
  const bool signs = keys.deduplicate() == "near";
  Json identity = Json::array({signs, tags_target});
  for (const JobKey& key : JobKeys()) {
    if (key.effect == JobKey::Effect::kExamples) identity.push_back(key.Get(spec));
  }
  return {.source = keys.source(),
          .target = keys.target(),
          .text = keys.text(),
          .prefix = keys.prefix(),
          .language = keys.language(),
          .task = keys.task(),
          .group = keys.group(),
          .source_language = keys.source_language(),
          .target_language = keys.target_language(),
          .choices = Split(keys.choices(), "\n"),
          .chat_format = ChoiceOf<ChatFormat>(kChatFormatNames, keys.chat_format()),
          .template_date = keys.template_date(),
          .template_variables = PairsIn(keys.template_variables()),
          .rules = keys.has_rules() ? keys.rules() : 1,
          .every_reply = keys.replies() == "every",
          .format = ChoiceOf<DataFormat>(kDataFormatNames, keys.format()),
          .delimiter = ParseDelimiter(keys.delimiter()),
          .quotes = If(keys.has_quotes() && keys.quotes() != "auto", keys.quotes() == "true"),
          .header = If(keys.header() != "auto", keys.header() == "true"),
          .sheet = keys.sheet(),
          .answers = ChoiceOf<AnswerKind>(kAnswerKindNames, keys.answers()),
          .ignore = WordsIn(keys.ignore()),
          .tags_target = tags_target,
          .encoding = keys.encoding(),
          .skip_bad_rows = keys.bad_rows() == "skip",
          .max_source_tokens = keys.max_source_tokens(),
          .max_target_tokens = keys.max_target_tokens(),
          .signs = signs,
          .identity = identity.dump()};
}

std::vector<Corpus> CorporaIn(const std::string& lines, v1::JobSpec::Data keys) {
  keys.clear_train();
  keys.clear_validation();
  keys.clear_test();
  std::vector<Corpus> corpora;
  for (const std::string& line : Split(lines, "\n")) {
    v1::JobSpec own;
    *own.mutable_data() = keys;
    bool sets_keys = false;
    Corpus& corpus = corpora.emplace_back(ParseCorpus(line, own, sets_keys));
    if (sets_keys)
      corpus.reading =
          std::make_shared<ReadingSettings>(ReadingSettingsOf(own, keys.has_target_language()));
  }
  return corpora;
}

// Each part's key holds a fraction or paths. A job that doesn't train reads only what it tests on.
void ReadParts(const v1::JobSpec::Data& keys, DataSettings& data) {
  const ByPart<std::string> texts{keys.train(), keys.validation(), keys.test()};
  const auto given = [&](Part part) {
    return !texts[part].empty() && ParseNumber(texts[part]) != 0;
  };
  const bool tests_on_validation = texts.test == "validation";
  data.validates = given(Part::kValidation);
  if (given(Part::kTest)) {
    data.tested = tests_on_validation ? Part::kValidation : Part::kTest;
  } else if (!data.trains) {
    data.tested = data.validates ? Part::kValidation : Part::kTrain;
  }
  for (const Part part : kParts) {
    if (const auto fraction = ParseNumber(texts[part]); fraction && part != Part::kTrain) {
      data.parts[part].fraction = *fraction;
    } else if (part != Part::kTest || !tests_on_validation) {
      data.parts[part].corpora = CorporaIn(texts[part], keys);
    }
  }
  const Part tested = data.tested.value_or(Part::kTrain);
  const Part read = data.parts[tested].fraction > 0 ? Part::kTrain : tested;
  if (!data.trains && read != Part::kTrain) data.unread_training = data.parts.train.corpora;
  for (const Part part : kParts) {
    if (!data.trains && part != read) data.parts[part].corpora.clear();
  }
}

DataSettings DataSettingsOf(const v1::JobSpec& spec) {
  const v1::JobSpec::Data& keys = spec.data();
  DataSettings data{
      .trains = Trains(spec),
      .needs_targets = KindOf(spec) != JobKind::kGenerate,
      .objective = ChoiceOf<Objective>(kObjectiveNames, spec.train().objective()),
      .most_tested = spec.generation().has_examples() ? spec.generation().examples() : INT32_MAX,
      .reading = ReadingSettingsOf(spec, keys.has_target_language()),
      .split_seed = keys.has_split_seed() ? keys.split_seed() : spec.train().seed(),
      .languages = WordsIn(Normalized(keys.languages(), UnicodeForm::kFolded)),
      .drop_too_long = keys.too_long() == "drop",
      .min_source_tokens = keys.min_source_tokens(),
      .min_target_tokens = keys.min_target_tokens(),
      .max_length_ratio = If(keys.has_max_length_ratio(), keys.max_length_ratio()),
      .deduplicate = ChoiceOf<Deduplication>(kDeduplicationNames, keys.deduplicate()),
      .similarity = keys.similarity(),
      .max_examples = If(keys.has_max_examples(), keys.max_examples()),
      .temperature = keys.temperature()};
  ReadParts(keys, data);
  return data;
}

TrainSettings TrainSettingsOf(const v1::JobSpec::Train& keys) {
  const v1::JobSpec::LearningRates& own = keys.learning_rates();
  const auto rate = [&](bool given, double value) { return given ? value : keys.learning_rate(); };
  std::vector<int64_t> earlier_steps;
  for (const std::string& line : Split(keys.earlier_steps(), "\n"))
    earlier_steps.push_back(ParseCount(line).value_or(0));
  const int64_t parcels = keys.has_parcels() ? keys.parcels() : 8;
  return {
      .epochs = If(keys.has_epochs(), keys.epochs()),
      .steps = If(keys.has_steps(), keys.steps()),
      .tokens = If(keys.has_tokens(), keys.tokens()),
      .batch_size = If(keys.has_batch_size(), keys.batch_size()),
      .batch_tokens = If(keys.has_batch_tokens(), keys.batch_tokens()),
      .micro_batch_tokens = keys.micro_batch_tokens(),
      .optimizer = ChoiceOf<OptimizerKind>(kOptimizerNames, keys.optimizer()),
      .learning_rate = keys.learning_rate(),
      .final_learning_rate = keys.final_learning_rate(),
      .learning_rates = {rate(own.has_embedding(), own.embedding()),
                         rate(own.has_head(), own.head()), rate(own.has_encoder(), own.encoder()),
                         rate(own.has_decoder(), own.decoder()),
                         rate(own.has_norms(), own.norms())},
      .beta1 = keys.beta1(),
      .beta2 = keys.beta2(),
      .epsilon = keys.epsilon(),
      .schedule = ChoiceOf<ScheduleKind>(kScheduleNames, keys.schedule()),
      .warmup_steps = keys.warmup_steps(),
      .warmup_ratio = If(keys.has_warmup_ratio(), keys.warmup_ratio()),
      .weight_decay = keys.weight_decay(),
      .clip_norm = keys.clip_norm(),
      .label_smoothing = keys.label_smoothing(),
      .earlier_steps = earlier_steps,
      .precision = ChoiceOf<TrainingPrecision>(kPrecisionNames, keys.precision()),
      .rounding = ChoiceOf<UpdateRounding>(kRoundingNames, keys.rounding()),
      .embeddings_only_steps = keys.embeddings_only_steps(),
      .send_gradients = ChoiceOf<GradientFormat>(kGradientFormatNames, keys.send_gradients()),
      .activation_checkpointing = keys.activation_checkpointing(),
      .sparse_head = keys.head() == "sparse",
      .seed = keys.seed(),
      .parcels = keys.reproducible() == "anywhere" ? parcels : 0};
}

ValidationSettings ValidationSettingsOf(const v1::JobSpec::Validation& keys, Interval saves) {
  const Interval every = ParseInterval(keys.every()).value_or(saves);
  return {every.unit == Interval::Unit::kSeconds ? Interval{Interval::Unit::kEpochs, 1} : every,
          keys.examples(), If(keys.has_patience(), keys.patience()), keys.keep() == "best",
          keys.metric() == "loss" ? "" : keys.metric()};
}

}  // namespace

JobSettings SettingsOf(const v1::JobSpec& spec) {
  const v1::JobSpec::Generation& generation = spec.generation();
  const v1::JobSpec::Resources& resources = spec.resources();
  const v1::JobSpec::Checkpoint& checkpoint = spec.checkpoint();
  const Interval saves = ParseInterval(checkpoint.every()).value_or(Interval{.amount = 300});
  return {
      .kind = KindOf(spec),
      .command = ParseJson(spec.has_command() ? spec.command() : "[]", "command")
                     .get<std::vector<std::string>>(),
      .folder = spec.folder(),
      .program = {ParseJson(spec.has_env() ? spec.env() : "{}", "env")
                      .get<std::map<std::string, std::string>>(),
                  Split(spec.secrets(), "\n"), Split(spec.outputs(), "\n"),
                  spec.launcher() == "torchrun", spec.setup().run(),
                  Split(spec.setup().files(), "\n")},
      .model = ModelSettingsOf(spec),
      .data = DataSettingsOf(spec),
      .train = TrainSettingsOf(spec.train()),
      .validation = ValidationSettingsOf(spec.validation(), saves),
      .generation = {.beams = generation.beams(),
                     .max_tokens = generation.has_max_tokens() ? generation.max_tokens()
                                                               : spec.data().max_target_tokens(),
                     .length_penalty = generation.length_penalty(),
                     .temperature = generation.temperature(),
                     .top_k = generation.top_k(),
                     .top_p = generation.top_p(),
                     .batch_size = generation.batch_size(),
                     .no_repeat_ngram_size = If(generation.has_no_repeat_ngram_size(),
                                                generation.no_repeat_ngram_size()),
                     .min_tokens = If(generation.has_min_tokens(), generation.min_tokens()),
                     .repetition_penalty =
                         If(generation.has_repetition_penalty(), generation.repetition_penalty()),
                     .early_stopping =
                         If(generation.has_early_stopping(), generation.early_stopping()),
                     .from_model = WordsIn(generation.from_model()),
                     .int8 = generation.precision() == "int8"},
      .scores = {ChoiceOf<ScoredForm>(kScoredFormNames, spec.scores().normalize()),
                 spec.scores().sentencepiece()},
      .resources = {resources.ranks().min(), resources.ranks().max(), resources.priority(),
                    ParseBytes(resources.gpu_memory()).value_or(0), Split(resources.labels(), "\n"),
                    ParseDuration(resources.time_limit())},
      .layout = LayoutOf(spec),
      .picks_layout = spec.parallel().auto_(),
      .checkpoint = {saves, checkpoint.keep(), checkpoint.replicas(), checkpoint.folder(),
                     checkpoint.last()},
      .recovery = {spec.recovery().mode() == "live", spec.recovery().max_restarts(),
                   ParseDuration(spec.recovery().max_silence())},
      .profiled_steps = ParseStepRange(spec.profile().steps())};
}

std::vector<std::pair<std::string, std::string>> PairsIn(std::string_view lines) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& line : Split(lines, "\n")) {
    const size_t colon = std::min(line.find(':'), line.size());
    pairs.emplace_back(Trim(line.substr(0, colon)),
                       Trim(line.substr(std::min(colon + 1, line.size()))));
  }
  return pairs;
}

bool IsLaunchVariable(std::string_view name) {
  static const std::set<std::string_view> kNames = {"RANK",
                                                    "WORLD_SIZE",
                                                    "LOCAL_RANK",
                                                    "LOCAL_WORLD_SIZE",
                                                    "GROUP_RANK",
                                                    "GROUP_WORLD_SIZE",
                                                    "ROLE_RANK",
                                                    "ROLE_WORLD_SIZE",
                                                    "MASTER_ADDR",
                                                    "MASTER_PORT",
                                                    "CUDA_VISIBLE_DEVICES",
                                                    "PWD",
                                                    "MUSTER_METRICS",
                                                    "MUSTER_CHECKPOINT_DIR",
                                                    "MUSTER_SETUP_DIR",
                                                    "TORCHELASTIC_USE_AGENT_STORE"};
  return kNames.contains(name);
}

JobKind KindOf(const v1::JobSpec& spec) { return ChoiceOf<JobKind>(kKindNames, spec.kind()); }

Parallelism LayoutOf(const v1::JobSpec& spec) {
  const v1::JobSpec::Parallel& keys = spec.parallel();
  return {ChoiceOf<Sharding>(kShardingNames, keys.shard()),
          std::max(static_cast<int>(keys.tensor()), 1),
          std::max(static_cast<int>(keys.pipeline()), 1), keys.host_optimizer()};
}

bool AwaitsHub(const JobSettings& settings, const v1::JobInputs& inputs) {
  if (settings.IsCommand()) return false;
  return (inputs.model().empty() && !settings.model.from_job) ||
         std::ranges::any_of(kParts, [&](Part part) {
           return AwaitsHub(settings.data.parts[part], FilesOf(inputs, part));
         });
}

bool AwaitsHub(const PartSettings& part, const FileList& files) {
  return part.Has(Corpus::Origin::kHub) && std::ranges::none_of(files, [&](const v1::File& file) {
           return CorpusOf(part, file.corpus()).origin == Corpus::Origin::kHub;
         });
}

std::vector<AwaitedCorpus> AwaitedCorpora(const JobSettings& settings,
                                          const v1::JobInputs& inputs) {
  std::vector<AwaitedCorpus> awaited;
  for (const Part part : kParts) {
    const std::vector<Corpus>& corpora = settings.data.parts[part].corpora;
    for (int place = 0; place < std::ssize(corpora); ++place) {
      if (corpora[place].origin == Corpus::Origin::kJob &&
          std::ranges::count(FilesOf(inputs, part), place, &v1::File::corpus) == 0)
        awaited.push_back({part, place, corpora[place].job});
    }
  }
  return awaited;
}

const Corpus& CorpusOf(const PartSettings& part, int place) {
  static const Corpus kPlain;
  return place >= 0 && place < std::ssize(part.corpora) ? part.corpora[place] : kPlain;
}

DataSettings UnderNewestRules(DataSettings data) {
  data.reading.rules = kNewestRules;
  data.reading.identity += " under the newest rules";
  return data;
}

}  // namespace muster
