#include <c10/core/InferenceMode.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "common/job/text_template.h"
#include "common/models/families.h"
#include "common/os/process.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/cli/named_model.h"
#include "worker/trainer/data/cache/encoder.h"
#include "worker/trainer/eval/search.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/setup/exported_settings.h"

namespace muster {
namespace {

struct GenerateOptions {
  std::string model;
  std::vector<std::string> texts;
  std::vector<std::string> overrides;
  bool chat = false;
  std::string system;
};

// An export of Muster's searches as its job did, which may be by sampling.
SearchOptions SearchOptionsByHand(const NamedModel& named, const std::vector<int32_t>& ends) {
  const Json& config = named.pretrained().generation_config();
  const bool is_ours = config.contains(kWrittenByMusterKey);
  JobSettings settings = named.job().settings;
  const auto is_given = [&](const char* key) { return named.job().origins.contains(key); };
  if (const ConfigReader reader(config, kGenerationConfigFile);
      is_ours && reader.Flag("do_sample", false) && !is_given("generation.temperature") &&
      !is_given("generation.beams")) {
    settings.generation.temperature = reader.Number("temperature", 1, 0, 100);
    settings.generation.top_k = reader.Size("top_k", 0, 0, INT32_MAX);
    settings.generation.top_p = reader.Number("top_p", 1, 0, 1);
  }
  return SearchOptionsFor(
      settings, named.pretrained(), ends,
      is_ours || !IsFirstFamily(named.pretrained().Config().value("model_type", "")));
}

class Responder {
 public:
  Responder(NamedModel& named, at::Device device)
      : settings_(named.job().settings),
        spec_(named.pretrained().spec()),
        tokenizer_(LoadVocabulary(ReadTokenizerFiles(named.pretrained().files()),
                                  settings_.data.reading.rules)),
        encoder_(settings_.data.reading, {&tokenizer_, 1, spec_.text}),
        prompting_(spec_.text.Prompts()
                       ? std::make_unique<Prompting>(tokenizer_, settings_.data.reading)
                       : nullptr),
        search_(SearchOptionsByHand(named, EndTokensOf(tokenizer_, prompting_.get()))),
        model_(named.Load(device)) {}

  std::string Answer(const std::vector<Utterance>& turns) {
    const ReadingSettings& data = settings_.data.reading;
    Dialogue dialogue{.prefix = PrefixFor(turns),
                      .turns = turns,
                      .replies = {turns.size()},
                      .source_language = data.source_language,
                      .target_language = data.target_language};
    const EncodedExample example = encoder_.Encode(dialogue).at(0);
    const Tokens source = example.Source();
    Warn(example.record, turns.back().text);
    if (example.record.largest_token >= model_->vocabulary.size)
      FailInvalid("the tokenizer has more tokens than the model; use the one that came with it");
    const int64_t longest = spec_.encoder ? std::max(std::ssize(source), search_.max_tokens)
                                          : std::ssize(source) + search_.max_tokens - 1;
    if (spec_.refuses_longer && longest > spec_.trained_length)
      FailInvalid(
          "this model takes at most {} tokens; lower --max-tokens or data.max_source_tokens",
          spec_.trained_length);
    const SearchInput input{source, OpeningOf(tokenizer_.vocabulary().tags, example.Target()),
                            RandomKey(settings_.train.seed, RandomUse::kSampling, answered_++)};
    const Parameters::InInt8 precision(model_->parameters,
                                       settings_.generation.int8 ? &int8_ : nullptr);
    Tokens written = Search(*model_, {&input, 1}, search_, [] {})[0];
    if (std::ranges::count(search_.end_tokens, written.back()) > 0) written.pop_back();
    return prompting_ ? prompting_->Unwrap(tokenizer_.Decode(written)) : tokenizer_.Decode(written);
  }

 private:
  // The one that the model was trained with, unless the text has it already.
  std::string PrefixFor(const std::vector<Utterance>& turns) const {
    const ReadingSettings& data = settings_.data.reading;
    const Json& trained = tokenizer_.vocabulary().trained_with;
    const std::string given = data.prefix.empty() ? trained.value("prefix", "") : data.prefix;
    const std::string source =
        data.source_language.empty() ? trained.value("source_language", "") : data.source_language;
    const std::string target =
        data.target_language.empty() ? trained.value("target_language", "") : data.target_language;
    const std::map<std::string, std::string> known = {
        {"language", data.language.empty() ? target : data.language},
        {"source_language", source},
        {"target_language", target},
        {"task", data.task}};
    // What isn't known becomes a NUL, which no template holds.
    std::string prefix = TextTemplate(given).Render([&](const std::string& name) {
      return known.contains(name) && !known.at(name).empty() ? known.at(name)
                                                             : std::string(1, '\0');
    });
    const std::string& text = turns[turns[0].role == Utterance::Role::kSystem ? 1 : 0].text;
    // Someone who writes it out may fill it in differently, so only its fixed start is compared.
    const std::string start =
        TextTemplate(given).Render([](const std::string&) { return std::string(1, '\0'); });
    const std::string_view fixed = Trim(std::string_view(start).substr(0, start.find('\0')));
    if (text.starts_with(prefix) || (!fixed.empty() && text.starts_with(fixed))) return "";
    if (prefix.find('\0') == prefix.npos) return prefix;
    spdlog::warn("this model was trained with {} before each input; write that in, or pass --to",
                 Quoted(given));
    return "";
  }

  static void Warn(const ExampleRecord& record, const std::string& text) {
    if (record.unknown_tokens > 0)
      spdlog::warn("the tokenizer doesn't know {} of {}", Count(record.unknown_tokens, "piece"),
                   Quoted(text));
    if (record.Is(ExampleRecord::kSourceCut | ExampleRecord::kLostTurns))
      spdlog::warn("cut an input of {} tokens; raise data.max_source_tokens with --set",
                   record.source_length);
  }

  const JobSettings& settings_;
  const TransformerSpec& spec_;
  Tokenizer tokenizer_;
  ExampleEncoder encoder_;
  std::unique_ptr<Prompting> prompting_;
  SearchOptions search_;
  std::unique_ptr<Model> model_;
  Parameters::Int8Copies int8_;
  int64_t answered_ = 0;
};

void Generate(const GenerateOptions& options) {
  using enum Utterance::Role;
  const c10::InferenceMode no_autograd;
  const at::Device device = PrepareDevice(CountGpus() > 0 ? 0 : -1, UsableCores());
  NamedModel named(options.model, options.overrides);
  Responder responder(named, device);
  std::vector<Utterance> opening;
  if (!options.system.empty()) opening.push_back({kSystem, Printable(options.system)});
  std::vector<Utterance> turns = opening;
  const auto answer = [&](const std::string& text) {
    if (!IsUtf8(text)) FailInvalid("{} is not UTF-8; use a UTF-8 terminal", Quoted(text));
    if (Trim(text).empty()) {
      // So that the output's lines still answer the input's.
      if (!options.chat) std::cout << '\n' << std::flush;
      return;
    }
    if (!options.chat) turns = opening;
    turns.push_back({options.chat || !turns.empty() ? kUser : kPlain, text});
    turns.push_back({kAssistant, responder.Answer(turns)});
    std::cout << Printable(turns.back().text) << '\n' << std::flush;
  };
  for (const std::string& text : options.texts) answer(text);
  for (std::string line; options.texts.empty() && std::getline(std::cin, line);) answer(line);
}

}  // namespace

void AddGenerateCommand(CLI::App& app) {
  const auto options = std::make_shared<GenerateOptions>();
  CLI::App* command = app.add_subcommand("generate", "Try a model by hand");
  command->add_option("--model", options->model, "A folder, a Hub name or job:ID")->required();
  command->add_option("text", options->texts, "The inputs. With none, each line of stdin is one");
  command->add_flag("--chat", options->chat, "Take the inputs as the turns of one conversation");
  command->add_option("--system", options->system, "A system turn to put first");
  const auto add_key = [&](const std::string& flag, const std::string& key,
                           const char* type = "N") {
    command
        ->add_option_function<std::string>(
            flag,
            [options, key](const std::string& value) {
              options->overrides.push_back(key + "=" + value);
            },
            "As " + key)
        ->type_name(type);
  };
  add_key("--from", "data.source_language", "LANGUAGE");
  add_key("--to", "data.target_language", "LANGUAGE");
  add_key("--beams", "generation.beams");
  add_key("--max-tokens", "generation.max_tokens");
  add_key("--temperature", "generation.temperature");
  add_key("--seed", "train.seed");
  command
      ->add_option_function<std::vector<std::string>>(
          "--set",
          [options](const std::vector<std::string>& given) {
            options->overrides.insert(options->overrides.end(), given.begin(), given.end());
          },
          "Any other key of a job file")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command->callback([options] { Generate(*options); });
}

}  // namespace muster
