#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "common/base/text.h"
#include "common/base/unicode.h"
#include "common/cli/table.h"
#include "common/hub/hub.h"
#include "common/job/data_files.h"
#include "common/os/process.h"
#include "worker/trainer/cli/commands.h"
#include "worker/trainer/data/summary.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {
namespace {

struct InspectOptions {
  std::string data;
  std::string model;
  int64_t rows = 3;
  std::string source;
  std::string target;
  std::vector<std::string> overrides;
  std::string format = "table";
  bool tokens = false;
};

bool IsJobFile(const std::string& path) {
  return FormatExtension(path) == ".yaml" || FormatExtension(path) == ".yml";
}

// A data file is read as a job would that trains on all of it.
JobFile JobToInspect(const InspectOptions& options) {
  std::vector<std::string> overrides = options.overrides;
  if (!options.source.empty()) overrides.push_back("data.source=" + options.source);
  if (!options.target.empty()) overrides.push_back("data.target=" + options.target);
  if (!options.model.empty())
    overrides.push_back("model.from=" + (fs::is_directory(options.model)
                                             ? fs::absolute(options.model).string()
                                             : options.model));
  if (IsJobFile(options.data)) {
    JobFile job = LoadJobFile(options.data, overrides);
    if (job.settings.IsCommand())
      FailInvalid("{}: a command reads its own data; name a data file instead", job.Where("kind"));
    return job;
  }
  overrides.insert(overrides.begin(), "data.train=" + options.data);
  JobFile job = ParseJob("{model: {from: none}, data: {validation: 0}}", "inspect", overrides);
  job.origins["data.train"] = "inspect";
  if (job.settings.model.from == "none") job.settings.model.from.clear();
  return job;
}

Json LengthsToJson(const LengthCounts& lengths) {
  return {{"p50", lengths.Percentile(0.5)},
          {"p90", lengths.Percentile(0.9)},
          {"p99", lengths.Percentile(0.99)},
          {"max", lengths.Percentile(1)}};
}

// Each with whether the model is trained to predict it.
Json TokensToJson(const ExampleStore& store, ExampleId id, const Tokenizer& tokenizer) {
  Json tokens = Json::array();
  for (const bool loss : {false, true}) {
    for (const int32_t token : loss ? store.Target(id) : store.Source(id)) {
      const bool is_piece = token < std::ssize(tokenizer.vocabulary().pieces);
      const std::string_view text =
          is_piece ? tokenizer.vocabulary().pieces[token].text : tokenizer.TextOfAdded(token);
      tokens.push_back({{"id", token}, {"text", text}, {"loss", loss}});
    }
  }
  return tokens;
}

std::string FormatTokens(const Json& tokens) {
  Table table = {{"ID", "TOKEN", "LOSS"}};
  for (const Json& token : tokens)
    table.push_back({token["id"].dump(), token["text"].dump(), token["loss"] ? "yes" : ""});
  return FormatTable(table);
}

Json RowsToJson(const ExampleStore& store, std::span<const ExampleId> ids,
                const Tokenizer* tokenizer, bool with_tokens) {
  Json rows = Json::array();
  for (const ExampleId id : ids) {
    Json& row =
        rows.emplace_back(Json{{"source", store.SourceText(id)}, {"target", store.TargetText(id)}});
    if (store.Record(id).Is(ExampleRecord::kChoices)) row["choices"] = store.QuestionOf(id).texts;
    if (const Json notes = store.NotesOn(id); notes.contains("references")) {
      row["references"] = notes["references"];
      row["references"].insert(row["references"].begin(), row["target"]);
    }
    if (tokenizer == nullptr) continue;
    row["model_source"] = tokenizer->Decode(store.Source(id), /*with_special=*/true);
    row["model_target"] = tokenizer->Decode(store.Target(id), /*with_special=*/true);
    if (with_tokens) row["tokens"] = TokensToJson(store, id, *tokenizer);
  }
  return rows;
}

Json DescribeData(const JobSettings& settings, const Dataset& dataset, const Tokenizer* tokenizer,
                  const InspectOptions& options) {
  DataSummary summary = Summarize(settings.data, dataset, settings.scores.form, tokenizer);
  Json json = {{"layout", dataset.report.schema},
               {"reading", dataset.reading},
               {"examples", summary.examples},
               {"languages", Json::object()}};
  summary.tasks.erase("");
  json["tasks"] = summary.tasks;
  for (const Part part : kParts) json["parts"][NameOf(part)] = dataset.parts[part].size();
  json["dropped"] = dataset.dropped;
  json["skipped_rows"] = dataset.report.skipped_rows;
  json["lengths"] = {{"unit", tokenizer == nullptr ? "characters" : "tokens"},
                     {"source", LengthsToJson(summary.source_lengths)},
                     {"target", LengthsToJson(summary.target_lengths)}};
  json["unknown_token_share"] = Json::object();
  for (const auto& [name, language] : summary.languages) {
    if (!name.empty()) json["languages"][name] = language.examples;
    if (tokenizer != nullptr)
      json["unknown_token_share"][name] =
          static_cast<double>(language.unknown_tokens) / static_cast<double>(language.tokens);
  }
  json["warnings"] = summary.warnings;
  const auto rows_of = [&](Part part) {
    const std::span<const ExampleId> all = dataset.parts[part];
    return RowsToJson(dataset.examples, all.first(std::min(options.rows, std::ssize(all))),
                      tokenizer, options.tokens);
  };
  json["rows"] =
      rows_of(settings.Trains() ? Part::kTrain : settings.data.tested.value_or(Part::kTrain));
  for (const Part part : {Part::kValidation, Part::kTest}) {
    json[NameOf(part) + "_rows"] = settings.Trains() ? rows_of(part) : Json::array();
    if (const auto& overlap = dataset.overlaps[part])
      json["overlap"][NameOf(part)] = {{"sentences", overlap->sentences},
                                       {"in_training", overlap->in_training}};
  }
  return json;
}

std::string FormatRows(const Json& rows, const std::string& title) {
  std::string text = rows.empty() || title.empty() ? "" : "\n" + title + "\n";
  for (const Json& row : rows) {
    text += std::format("\nsource: {}\ntarget: {}\n",
                        row.value("model_source", row["source"].get<std::string>()),
                        row.value("model_target", row["target"].get<std::string>()));
    for (const Json& choice : row.value("choices", Json::array()))
      text += std::format("choice: {}\n", choice.get<std::string>());
    for (const Json& reference : row.value("references", Json::array()))
      text += std::format("reference: {}\n", reference.get<std::string>());
    if (row.contains("tokens")) text += FormatTokens(row["tokens"]);
  }
  return text;
}

std::string FormatDescription(const Json& json) {
  const auto counts = [](const Json& object) {
    std::vector<std::string> items;
    for (const auto& [name, count] : object.items()) {
      if (count != 0) items.push_back(std::format("{} {}", count.dump(), name));
    }
    return Join(items);
  };
  Table facts = {{"schema", json["layout"]}, {"examples", json["examples"].dump()}};
  if (json["parts"]["train"] != json["examples"]) facts.push_back({"parts", counts(json["parts"])});
  if (!json["dropped"].empty()) facts.push_back({"left out", counts(json["dropped"])});
  if (!json["tasks"].empty()) facts.push_back({"tasks", counts(json["tasks"])});
  std::string text = json["reading"].get<std::string>() + ".\n\n" + FormatTable(facts);

  const Json& unknown = json["unknown_token_share"];
  Table languages = {{"LANGUAGE", "EXAMPLES", unknown.empty() ? "" : "UNKNOWN TOKENS"}};
  for (const auto& [name, count] : json["languages"].items())
    languages.push_back(
        {name, count.dump(),
         unknown.empty() ? "" : std::format("{:.1f}%", 100 * unknown[name].get<double>())});
  if (languages.size() > 1) text += "\n" + FormatTable(languages);

  Table lengths = {{unknown.empty() ? "CHARACTERS" : "TOKENS", "MEDIAN", "90%", "99%", "LONGEST"}};
  for (const char* side : {"source", "target"}) {
    lengths.push_back({side});
    for (const Json& length : json["lengths"][side]) lengths.back().push_back(length.dump());
  }
  text += "\n" + FormatTable(lengths);
  text += FormatRows(json["rows"], "") + FormatRows(json["validation_rows"], "VALIDATION") +
          FormatRows(json["test_rows"], "TEST");
  if (!json["warnings"].empty() || unknown.empty()) text += "\n";
  for (const Json& warning : json["warnings"])
    text += std::format("warning: {}\n", OneLine(warning.get<std::string>()));
  if (unknown.empty())
    text += "Pass --model, or a job file, to see what a tokenizer makes of these rows.\n";
  return Printable(text);
}

void Inspect(const InspectOptions& options) {
  JobFile job = JobToInspect(options);
  job.settings.model.random_init = true;  // So that no weights are fetched.
  LocalInputs inputs = FindLocalInputs(job);
  FetchMissingInputs(job.settings, inputs);
  if (options.tokens && inputs.model.empty())
    FailInvalid("--tokens needs a tokenizer; pass --model, or a job file");
  const LocalJob local{
      job.settings, inputs.model, inputs.data,
      UserCacheStore(fs::temp_directory_path() / std::format("muster-{}", getuid()))};
  std::unique_ptr<Tokenizer> tokenizer;
  const Dataset dataset = [&] {
    if (inputs.model.empty())
      return LoadDataset(job.settings.data, inputs.data, DataCache(local.cache),
                         {nullptr, UsableCores()});
    Pretrained pretrained(inputs.model);
    tokenizer = PrepareTokenizer(local, pretrained);
    std::vector<int64_t> kept_ids;
    return LoadAndTrim(local, UsableCores(), pretrained, tokenizer, kept_ids);
  }();
  Json json = DescribeData(job.settings, dataset, tokenizer.get(), options);
  if (job.settings.model.swap_tokenizer)
    json["warnings"].push_back(
        "these are the model's own tokens; the job learns new ones as it starts");
  std::cout << WithControlsEscaped(options.format == "json" ? PrettyJson(json)
                                                            : FormatDescription(json));
}

}  // namespace

void AddInspectCommand(CLI::App& app) {
  const auto options = std::make_shared<InspectOptions>();
  CLI::App* command =
      app.add_subcommand("inspect", "Show how data is read, and what could spoil a run");
  command->add_option("data", options->data, "What data.train takes, or a job file")->required();
  command->add_option("--model", options->model, "A folder or Hub name, for its tokenizer");
  command->add_option("--rows", options->rows, "How many rows to show of each part")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command->add_flag("--tokens", options->tokens,
                    "Also show their token ids, and which carry a loss");
  command->add_option("--source", options->source, "A template, as data.source");
  command->add_option("--target", options->target, "A template, as data.target");
  command->add_option("--set", options->overrides, "Any other key of a job file")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  command->add_option("-o,--output", options->format, "The format")
      ->check(CLI::IsMember({"table", "json"}));
  command->callback([options] { Inspect(*options); });
}

}  // namespace muster
