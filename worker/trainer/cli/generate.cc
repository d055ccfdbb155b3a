#include <c10/core/InferenceMode.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/hub/hub.h"
#include "common/os/process.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/eval/prediction.h"
#include "worker/trainer/kernels/hash.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/setup/model_setup.h"

namespace muster {
namespace {

struct GenerateOptions {
  std::string model;
  std::vector<std::string> texts;
  std::vector<std::string> overrides;
};

Tokens EncodeInput(const std::string& text, const Tokenizer& tokenizer, const Prompting* prompting,
                   int64_t most) {
  if (!IsUtf8(text)) FailInvalid("{} is not UTF-8; use a UTF-8 terminal", Quoted(text));
  const Utterance turn{.text = text};
  Tokens tokens =
      prompting != nullptr ? prompting->Prompt({&turn, 1}, text) : tokenizer.Encode(text);
  if (const int64_t unknown = std::ranges::count(tokens, tokenizer.unknown_id()); unknown > 0)
    spdlog::warn("the tokenizer doesn't know {} of {}", Count(unknown, "piece"), Quoted(text));
  if (prompting == nullptr) tokens.push_back(tokenizer.end_id());
  if (std::ssize(tokens) <= most) return tokens;
  spdlog::warn("cut an input of {} tokens; raise data.max_source_tokens with --set", tokens.size());
  if (prompting != nullptr) {
    prompting->Cut(tokens, most);
  } else {
    tokens.erase(tokens.begin() + most - 1, tokens.end() - 1);
  }
  return tokens;
}

void Generate(const GenerateOptions& options) {
  const c10::InferenceMode no_autograd;
  const at::Device device = PrepareDevice(CountGpus() > 0 ? 0 : -1, UsableCores());
  std::vector<std::string> overrides = options.overrides;
  overrides.push_back("model.from=" + options.model);
  JobFile job = ParseJob("{kind: generate, data: {test: unused}}", "generate", overrides);
  job.origins["model.from"] = "--model";
  job.settings.data.parts = {};
  job.settings.layout = {};
  LocalInputs inputs = FindLocalInputs(job);
  FetchMissingInputs(job.settings, inputs);
  Pretrained pretrained(inputs.model);

  const Tokenizer tokenizer(LoadVocabulary(ReadTokenizerFiles(inputs.model)));
  const auto prompting =
      pretrained.spec().text.Prompts()
          ? std::make_unique<Prompting>(tokenizer, job.settings.data.reading.chat_format)
          : nullptr;
  const std::unique_ptr<Model> model =
      AllocateModel(PlannedJob{job.settings, pretrained.spec(),
                               Workload::AtItsLimits(job.settings, pretrained.spec())},
                    *std::make_shared<RankPlace>(), device);
  LoadWeights(job.settings, pretrained.TakeWeights(), model->parameters,
              [](const ParameterInfo&) { return true; });
  const SearchOptions search = SearchOptionsOf(
      job.settings.generation, prompting ? prompting->end_token() : tokenizer.end_id());

  int64_t place = 0;
  const auto answer = [&](const std::string& text) {
    const Tokens source =
        EncodeInput(text, tokenizer, prompting.get(), job.settings.data.reading.max_source_tokens);
    if (std::ranges::max(source) >= model->vocabulary.size)
      FailInvalid("the tokenizer has more tokens than the model; use the one that came with it");
    const uint64_t key = RandomKey(job.settings.train.seed, RandomUse::kSampling, place++);
    const std::string output =
        tokenizer.Decode(Search(*model, {&source, 1}, search, {&key, 1}, [] {})[0]);
    std::cout << Printable(prompting ? prompting->Unwrap(output) : output) << '\n' << std::flush;
  };
  for (const std::string& text : options.texts) answer(text);
  for (std::string line; options.texts.empty() && std::getline(std::cin, line);) answer(line);
}

}  // namespace

void AddGenerateCommand(CLI::App& app) {
  const auto options = std::make_shared<GenerateOptions>();
  CLI::App* command = app.add_subcommand("generate", "Try a model by hand");
  command->add_option("--model", options->model, "A folder or a Hub name")->required();
  command->add_option("text", options->texts, "The inputs. With none, each line of stdin is one");
  const auto add_key = [&](const std::string& flag, const std::string& key) {
    command
        ->add_option_function<std::string>(
            flag,
            [options, key](const std::string& value) {
              options->overrides.push_back(key + "=" + value);
            },
            "As " + key)
        ->type_name("N");
  };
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
