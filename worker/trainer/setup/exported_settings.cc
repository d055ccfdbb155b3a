#include "worker/trainer/setup/exported_settings.h"

#include "worker/trainer/text/tokenizer_classes.h"
#include "worker/trainer/text/vocabulary_files.h"

namespace muster {
namespace {

std::string TheOnly(const std::set<std::string>& texts) {
  return texts.size() == 1 ? *texts.begin() : "";
}

std::string GenerationConfigFile(const PreparedJob& job) {
  const Json config = job.pretrained.Config();
  Json ids = Json::object();
  for (const char* key : {"bos_token_id", "pad_token_id"}) {
    if (const Json id = job.pretrained.generation_config().value(key, config.value(key, Json()));
        !id.is_null())
      ids[key] = id;
  }
  SearchOptions search = job.search;
  const TagStyle& style = job.tokenizer->vocabulary().tags;
  if (job.pretrained.spec().encoder)
    ids["decoder_start_token_id"] = job.pretrained.spec().vocabulary.decoder_start;
  // With several languages to write, the caller must choose.
  if (style.IsOnEachSide()) search.forced_first.reset();
  if (style.IsOnEachSide() && job.dataset.report.target_languages.size() == 1) {
    const Opening opening = job.OpeningOf(job.dataset.parts.train.at(0));
    search.forced_first = opening.forced;
    if (opening.start) ids["decoder_start_token_id"] = *opening.start;
  }
  Json file = GenerationConfigOf(search, ids);
  file[kWrittenByMusterKey] = true;
  return PrettyJson(file);
}

// Two classes fail to load with a language that they weren't made with.
void NameLanguages(const PreparedJob& job, nlohmann::json& config) {
  const std::string& class_name = job.tokenizer->vocabulary().class_name;
  const std::vector<std::string> built_in = BuiltInLanguages(class_name, config);
  const bool takes_any = class_name != "M2M100Tokenizer" && class_name != "MBart50Tokenizer";
  for (const auto& [key, code] :
       {std::pair("src_lang", TheOnly(job.dataset.report.source_languages)),
        std::pair("tgt_lang", TheOnly(job.dataset.report.target_languages))}) {
    config.erase(key);
    if (!code.empty() && (takes_any || std::ranges::count(built_in, code) > 0)) config[key] = code;
  }
}

// What Muster needs to prompt the export again.
nlohmann::json TrainedWith(const PreparedJob& job) {
  const ReadReport& report = job.dataset.report;
  const ReadingSettings& data = job.settings.data.reading;
  // A corpus may have a prefix of its own, such as a mark on back-translations.
  const std::string usual = report.prefixes.contains(kTranslationPrefix) ? kTranslationPrefix
                            : report.prefixes.contains(data.prefix)      ? data.prefix
                                                                         : TheOnly(report.prefixes);
  const ChatFormat format = job.prompting ? job.prompting->format() : ChatFormat::kAuto;
  nlohmann::json record = nlohmann::json::object();
  for (const auto& [key, text] : std::map<std::string, std::string>{
           {"prefix", usual},
           {"source_language", TheOnly(report.source_languages)},
           {"target_language", TheOnly(report.target_languages)},
           {"chat_format", format == ChatFormat::kAuto ? "" : NameIn(kChatFormatNames, format)}}) {
    if (!text.empty()) record[key] = text;
  }
  return record;
}

// Its variables become the template's defaults, and its day the template's today.
std::string WithJobsVariables(const PreparedJob& job) {
  return job.prompting && job.prompting->chat_template() != nullptr
             ? job.prompting->chat_template()->Standalone()
             : "";
}

void DescribePrompts(const PreparedJob& job, const DataSummary& summary, nlohmann::json& config,
                     FileContents& files) {
  config.erase(kTrainedWithKey);
  if (const nlohmann::json record = TrainedWith(job); !record.empty())
    config[kTrainedWithKey] = record;
  const PieceVocabulary& vocabulary = job.tokenizer->vocabulary();
  if (vocabulary.tags.IsOnEachSide()) NameLanguages(job, config);
  if (!job.prompting) return;
  const auto conversations = summary.flagged.find(ExampleRecord::kConversation);
  const bool is_plain = job.prompting->format() != ChatFormat::kAuto;
  const std::string chat_template =
      is_plain ? job.prompting->AsTemplate(conversations != summary.flagged.end() &&
                                           2 * conversations->second > summary.examples)
               : WithJobsVariables(job);
  if (!chat_template.empty()) {
    files["chat_template.jinja"] = chat_template;
    config["chat_template"] = chat_template;  // Some converters look here first.
  }
  // Otherwise llama.cpp puts a space after each of a template's special tokens.
  if (job.settings.model.swap_tokenizer && (!is_plain || vocabulary.begin_id))
    config["add_prefix_space"] = false;
}

// Transformers 5 saves two things that Transformers 4 can't read, and reads the older forms too.
void SuitTransformers4(nlohmann::json& config) {
  if (config.value("tokenizer_class", nlohmann::json()) == "TokenizersBackend")
    config["tokenizer_class"] = "PreTrainedTokenizerFast";
  if (const auto listed = config.value("extra_special_tokens", nlohmann::json());
      listed.is_array()) {
    config["additional_special_tokens"] = listed;
    config.erase("extra_special_tokens");
  }
}

}  // namespace

FileContents ExportedSettings(const PreparedJob& job, const DataSummary& summary) {
  FileContents files = {{kGenerationConfigFile, GenerationConfigFile(job)}};
  // Without this file, llama.cpp's converter can't tell in which order pieces merge.
  if (job.settings.model.swap_tokenizer && job.prompting)
    files["tokenizer.model"] = AsSentencePieceModel(job.tokenizer->vocabulary());
  const nlohmann::json before = OptionalObject(
      WithChanges(ReadTokenizerFiles(job.pretrained.files()), job.pretrained.changed_files()),
      "tokenizer_config.json");
  nlohmann::json config = before;
  SuitTransformers4(config);
  // Documents have no prompts, so the model's own way stands.
  if (!std::ranges::all_of(job.dataset.parts.train, [&](ExampleId id) {
        return job.dataset.examples.Record(id).Is(ExampleRecord::kDocument);
      }))
    DescribePrompts(job, summary, config, files);
  if (config != before) files["tokenizer_config.json"] = config.dump(2) + "\n";
  return files;
}

}  // namespace muster
