#include "common/job/job_file.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <set>
#include <vector>

#include "common/base/error.h"
#include "common/base/json_object.h"
#include "common/base/spelling.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/combinations.h"
#include "common/job/corpus.h"
#include "common/job/job_key.h"
#include "common/job/sources.h"
#include "common/job/trainer_arguments.h"
#include "common/job/yaml_documents.h"

namespace muster {
namespace {

// Only --set lets a key be repeated, and there aliases could repeat one millions of times.
constexpr int kMaxKeysInOverride = 1000;
constexpr size_t kMostUnknownKeys = 30;  // That one error lists.

// Keys that say the same thing in different ways. With none of them, the first gets the fallback.
struct Alternatives {
  std::vector<std::string> keys;
  std::string fallback;
  std::string what;
};
const std::vector<Alternatives> kAlternatives = {
    {{"train.epochs", "train.steps", "train.tokens"}, "3", "how long to train"},
    {{"train.batch_size", "train.batch_tokens"}, "32", "how large a step is"},
    {{"train.warmup_steps", "train.warmup_ratio"}, "100", "how long to warm up"}};

std::string LastName(const std::string& key) { return key.substr(key.rfind('.') + 1); }
std::string Child(const std::string& section, const std::string& name) {
  return section.empty() ? name : section + "." + name;
}

// Every setting's key, and every section above one.
std::vector<std::string> ListKeys() {
  std::vector<std::string> keys;
  for (const JobKey& setting : JobKeys()) {
    for (size_t dot = 0; dot != std::string::npos;) {
      dot = setting.key.find('.', dot + 1);
      const std::string key = setting.key.substr(0, dot);
      if (std::ranges::count(keys, key) == 0) keys.push_back(key);
    }
  }
  return keys;
}

const std::vector<std::string>& KnownKeys() {
  static const std::vector<std::string> kKeys = ListKeys();
  return kKeys;
}

std::vector<std::string> NamesIn(const std::string& section) {
  std::vector<std::string> names;
  for (const std::string& key : KnownKeys()) {
    if (key == Child(section, LastName(key))) names.push_back(LastName(key));
  }
  return names;
}

// Empty if no key is close. A neighbour goes by its own name, and any other key by its whole path.
std::string MisspeltKey(const std::string& section, const std::string& name) {
  std::string nearest = Nearest(name, name.find('.') == name.npos ? NamesIn(section) : KnownKeys());
  if (IsSlipFor(LastName(name), LastName(nearest))) return nearest;
  const auto elsewhere = std::ranges::find_if(KnownKeys(), [&](const std::string& key) {
    return IsSlipFor(LastName(name), LastName(key));
  });
  return elsewhere == KnownKeys().end() ? "" : *elsewhere;
}

std::string AdviceOnUnknownKey(const std::string& section, const std::string& name) {
  const auto suggest = [](const std::string& key) {
    return std::format(R"(did you mean "{}"?)", key);
  };
  if (const JobKey* above = FindJobKey(Child(section, name.substr(0, name.rfind('.'))));
      above != nullptr && above->mapping)
    return std::format("give the whole mapping, as in {}={{{}: VALUE}}", above->key,
                       Printable(LastName(name)));
  std::vector<std::string> misplaced;
  std::ranges::copy_if(KnownKeys(), std::back_inserter(misplaced),
                       [&](const std::string& key) { return LastName(key) == LastName(name); });
  if (!misplaced.empty())
    return suggest(name.find('.') == name.npos ? misplaced[0] : Nearest(name, misplaced));
  if (std::string advice = AdviceOnTrainerArgument(LastName(name)); !advice.empty()) return advice;
  const std::string meant = MisspeltKey(section, name);
  return meant.empty()
             ? "`jobctl keys` lists them all, and `jobctl keys --trainer` what replaces Trainer's"
             : suggest(meant);
}

// {source: A, target: B} with no path is another way to write "A -> B".
std::string CorpusText(const YAML::Node& item) {
  Json keys = Json::object();
  size_t bytes = 0;
  for (const auto& entry : item) {
    const std::string name = entry.first.Scalar();
    std::string text = entry.second.Scalar();
    for (const YAML::Node& each : entry.second.IsSequence() ? entry.second : YAML::Node()) {
      text += (text.empty() ? "" : "\n") + each.Scalar();
      if (text.size() > kMaxJobFileBytes) break;
    }
    if (entry.second.IsMap() || entry.second.IsNull())
      FailInvalid("has an item whose {} isn't text; put it in quotes if it starts with {{",
                  Quoted(name));
    bytes += text.size();
    if (keys.contains(name) || keys.size() > 100 || bytes > kMaxJobFileBytes)
      FailInvalid("has an item that repeats {}, or is too long; give each key once", Quoted(name));
    keys[name] = text;
  }
  if (keys.contains("path")) return CorpusLine(keys);
  if (!keys.contains("source") || !keys.contains("target"))
    FailInvalid(
        "has an item with no path; write {{path: FILE}}, or {{source: FILE, target: FILE}}");
  std::string path =
      std::format("{}{}{}", keys.value("source", ""), kPairArrow, keys.value("target", ""));
  keys.erase("source");
  keys.erase("target");
  if (keys.empty()) return path;
  keys["path"] = path;
  return CorpusLine(keys);
}

// One item on each line.
std::string ListText(const YAML::Node& value, bool corpora) {
  const auto item_text = [&](const YAML::Node& item) {
    if (item.IsScalar()) return item.Scalar();
    if (corpora && item.IsMap()) return CorpusText(item);
    FailInvalid("must be text{}", corpora ? ", a mapping with a path, or a list of those"
                                          : " or a list of text; quote text that starts with {");
  };
  if (!value.IsSequence()) return item_text(value);
  std::string text;
  for (const YAML::Node& item : value) {
    text += (text.empty() ? "" : "\n") + item_text(item);
    if (text.size() > kMaxJobFileBytes) FailInvalid("is longer than the limit of 1 MiB");
  }
  return text;
}

std::string MappingText(const YAML::Node& value) {
  std::string text;
  for (const auto& entry : value) {
    const std::string line = entry.first.Scalar() + ": " + entry.second.Scalar();
    if (!entry.second.IsScalar() || entry.first.Scalar().find(':') != line.npos ||
        line.find('\n') != line.npos)
      FailInvalid("must give each name one line of text, as in {{name: value}}");
    text += (text.empty() ? "" : "\n") + line;
    if (text.size() > kMaxJobFileBytes) FailInvalid("is longer than the limit of 1 MiB");
  }
  return text;
}

std::string WordsText(const YAML::Node& value) {
  if (value.IsScalar() && !Trim(value.Scalar()).empty())
    return Json::array({"sh", "-c", Printable(value.Scalar())}).dump();
  Json words = Json::array();
  size_t bytes = 0;
  for (const YAML::Node& item : value.IsSequence() ? value : YAML::Node()) {
    if (!item.IsScalar() || item.Scalar() != Printable(item.Scalar()))
      FailInvalid("has an item that isn't plain text; put it in quotes");
    bytes += item.Scalar().size() + 1;
    if (bytes > 100'000) FailInvalid("is longer than the limit of 100 kB");
    words.push_back(item.Scalar());
  }
  if (words.empty()) FailInvalid("must name a program, as in [python, train.py]");
  return words.dump();
}

// Undoes WordsText. Anything else gives a node that WordsText refuses.
YAML::Node WordsOf(const std::string& stored) {
  YAML::Node words(YAML::NodeType::Sequence);
  for (const Json& word : ParseJson(stored, "command"))
    words.push_back(word.is_string() ? YAML::Node(word.get<std::string>()) : YAML::Node());
  return words;
}

// The key that has this one as a variable, as env has env.NAME; or null.
const JobKey* HolderOfVariable(const std::string& key) {
  const JobKey* above = FindJobKey(key.substr(0, key.find('.')));
  return above != nullptr && above->variables && above->key != key ? above : nullptr;
}

// Adds the mapping's variables to those that are `stored`.
std::string VariablesText(const Json& stored, const YAML::Node& value) {
  Json variables = stored.is_null() ? Json::object() : ParseJson(stored.get<std::string>(), "env");
  if (!value.IsMap()) FailInvalid("must give names their values, as in {{WANDB_PROJECT: mt}}");
  if (value.size() + variables.size() > 1000) FailInvalid("has more than the limit of 1,000 names");
  std::set<std::string> seen;
  size_t bytes = 0;
  for (const auto& entry : value) {
    const std::string name = Printable(entry.first.Scalar());
    const std::string& text = entry.second.Scalar();
    if (!entry.second.IsScalar() || text != Printable(text))
      FailInvalid("gives {} no plain text; put its value in quotes", Quoted(name));
    if (!seen.insert(name).second) FailInvalid("has {} twice; keep one", Quoted(name));
    bytes += name.size() + text.size();
    if (bytes > 100'000) FailInvalid("is longer than the limit of 100 kB");
    variables[name] = text;
  }
  return variables.dump();
}

// Undoes VariablesText, as WordsOf does.
YAML::Node VariablesOf(const std::string& stored) {
  YAML::Node mapping(YAML::NodeType::Map);
  for (const Json variables = ParseJson(stored, "env"); const auto& each : variables.items())
    mapping[each.key()] =
        each.value().is_string() ? YAML::Node(each.value().get<std::string>()) : YAML::Node();
  return mapping;
}

// These sections have defaults only once they are in use.
void CompleteAdaptation(v1::JobSpec::Model& model) {
  if (model.lora().has_rank()) {
    v1::JobSpec::Lora& lora = *model.mutable_lora();
    if (!lora.has_alpha()) lora.set_alpha(2 * static_cast<double>(lora.rank()));
    if (!lora.has_export_()) lora.set_export_("merged");
  }
  if (model.has_swap_tokenizer()) {
    v1::JobSpec::SwapTokenizer& swap = *model.mutable_swap_tokenizer();
    if (!swap.has_vocab_size()) swap.set_vocab_size(32768);
    if (!swap.has_init()) swap.set_init("focus");
  }
}

class Parser {
 public:
  explicit Parser(const fs::path& path) { job_.path = path; }

  void ReadText(std::string text) {
    // YAML allows lines that end with CR alone, but yaml-cpp doesn't. A NUL means UTF-16.
    if (text.find('\n') == text.npos && text.find('\0') == text.npos)
      std::ranges::replace(text, '\r', '\n');
    try {
      std::vector<YAML::Node> documents = LoadYamlDocuments(text);
      std::erase_if(documents, [](const YAML::Node& node) { return node.IsNull(); });
      if (documents.size() > 1) {
        FailInvalid("{}: a second YAML document starts here; a job file holds one job",
                    At(documents[1].Mark()));
      }
      if (documents.empty()) return;
      if (!documents[0].IsMap()) {
        FailInvalid("{}: expected keys such as model: and data:", At(documents[0].Mark()));
      }
      ReadDocument(documents[0]);
    } catch (const YAML::DeepRecursion& error) {
      FailInvalid("{}: nested too deeply; a job file has three levels", At(error.mark));
    } catch (const RefusedYaml& error) {
      FailInvalid("{}: not valid YAML: {}", At(error.mark), error.msg);
    } catch (const YAML::Exception& error) {
      FailInvalid("{}: not valid YAML: {}; indent with spaces, and quote text that holds {{ or :",
                  At(error.mark), Printable(error.msg));
    }
    RequireOneAlternative();
  }

  void ReadStored(const v1::JobSpec& spec) {
    for (const JobKey& setting : JobKeys()) {
      const Json value = setting.Get(spec);
      if (value.is_null() || !setting.AppliesTo(spec)) continue;
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      Assign(setting, setting.key,
             setting.words       ? WordsOf(text)
             : setting.variables ? VariablesOf(text)
                                 : YAML::Node(text),
             "job");
    }
    if (!spec.data().has_rules() && !IsCommand(spec))
      Assign(*FindJobKey("data.rules"), "data.rules", YAML::Node("1"), "job");
    RequireOneAlternative();
  }

  void ReadOverride(const std::string& override) {
    const std::string where = "--set " + Printable(override);
    const size_t equals = override.find('=');
    if (equals == override.npos) FailInvalid("{}: write KEY=VALUE, as in train.epochs=1", where);
    const std::string key(Trim(override.substr(0, equals)));
    const std::string text = override.substr(equals + 1);
    if (const auto complaint = IfUnknown("", key, where)) FailInvalid("{}", *complaint);
    keys_in_override_ = 0;
    for (const Alternatives& alternatives : kAlternatives) {
      if (std::ranges::count(alternatives.keys, key) == 0) continue;
      for (const std::string& other : alternatives.keys) {
        job_.origins.erase(other);
        FindJobKey(other)->Clear(job_.spec);
      }
    }
    // A layout replaces `auto`, and the other way round.
    if (key == "parallel" || key == "parallel.auto" ||
        (key.starts_with("parallel.") && job_.spec.parallel().auto_())) {
      job_.spec.clear_parallel();
      std::erase_if(job_.origins,
                    [](const auto& each) { return each.first.starts_with("parallel"); });
    }
    try {
      // A setting's text is taken as it is, so that a template needs no YAML quoting.
      const JobKey* setting = FindJobKey(key);
      const bool is_yaml =
          setting == nullptr
              ? HolderOfVariable(key) == nullptr && (key != "setup" || text.starts_with('{'))
              : ((setting->mapping || setting->variables) && text.starts_with('{')) ||
                    (setting->corpora && text.starts_with('{') && text.find(": ") != text.npos) ||
                    ((setting->list || setting->words) && text.starts_with('[') &&
                     text.ends_with(']'));
      ReadValue(key, is_yaml ? LoadFirstYamlDocument(text) : YAML::Node(text), where, where);
    } catch (const YAML::Exception& error) {
      FailInvalid("{}: not valid YAML: {}", where, Printable(error.msg));
    }
  }

  JobFile Finish() {
    v1::JobSpec& spec = job_.spec;
    if (job_.Where("kind").starts_with("--set") && !Trains(spec)) DropTrainingKeys();
    for (const JobKey& setting : JobKeys()) {
      const bool planned = spec.parallel().auto_() && setting.key.starts_with("parallel.");
      if (!Given(setting.key) && !setting.default_value.empty() && !planned)
        setting.Set(spec, setting.default_value);
    }
    if (!Given("name")) spec.set_name(Printable(job_.path.stem().string().substr(0, 60)));
    for (const auto& [keys, fallback, what] : kAlternatives) {
      if (std::ranges::none_of(keys, [&](const std::string& key) { return Given(key); }))
        FindJobKey(keys[0])->Set(spec, fallback);
    }
    if (!Given("resources.ranks.min"))
      spec.mutable_resources()->mutable_ranks()->set_min(LayoutOf(spec).replica_size());
    if (!Given("resources.ranks.max"))
      spec.mutable_resources()->mutable_ranks()->set_max(spec.resources().ranks().min());
    if (!Given("data.validation")) spec.mutable_data()->set_validation(Trains(spec) ? "0.1" : "0");
    if (!Given("validation.keep")) {
      const bool scores = spec.validation().has_metric() && spec.validation().metric() != "loss";
      spec.mutable_validation()->set_keep(Given("validation.patience") || scores ? "best" : "last");
    }
    for (std::string* held_out :
         {spec.mutable_data()->mutable_validation(), spec.mutable_data()->mutable_test()}) {
      if (const auto fraction = ParseNumber(*held_out)) *held_out = std::format("{}", *fraction);
    }
    CompleteAdaptation(*spec.mutable_model());
    if (!IsCommand(spec)) ListKeysFromModel();
    if (IsCommand(spec)) {
      if (!Given("folder")) spec.set_folder(".");
      if (!Given("checkpoint.folder")) spec.mutable_checkpoint()->set_folder("checkpoints");
      if (!Given("recovery.mode")) spec.mutable_recovery()->set_mode("checkpoint");
    }
    try {
      job_.settings = SettingsOf(spec);
    } catch (const Error& error) {
      // Every other key was checked as it was set.
      FailInvalid("{}: model.from: {}", job_.Where("model.from"), error.what());
    }
    CheckCombinations(job_);
    return job_;
  }

 private:
  std::string At(const YAML::Mark& mark) const {
    return std::format("{}:{}", job_.path.string(), std::max(mark.line, 0) + 1);
  }
  bool Given(const std::string& key) const { return job_.origins.contains(key); }

  // So that `--set kind=evaluate` scores the model that any training job's file starts from.
  void DropTrainingKeys() {
    const auto drops = [&](std::string_view key) {
      const auto is_under = [&](const auto& origin) { return origin.first.starts_with(key); };
      return std::ranges::none_of(job_.origins,
                                  [&](const auto& origin) {
                                    return is_under(origin) && origin.second.starts_with("--set");
                                  }) &&
             std::erase_if(job_.origins, is_under) > 0;
    };
    v1::JobSpec::Model& model = *job_.spec.mutable_model();
    if (drops("model.lora")) model.clear_lora();
    if (drops("model.swap_tokenizer")) model.clear_swap_tokenizer();
    if (drops("model.trim_vocabulary")) model.clear_trim_vocabulary();
    if (drops("model.add_characters")) model.clear_add_characters();
    if (drops("profile")) job_.spec.clear_profile();
  }

  // A stored job has every key, so this is how it tells a default from a choice. Someone who starts
  // from a printed job, and changes such a key or overrides it, has chosen.
  void ListKeysFromModel() {
    v1::JobSpec::Generation& generation = *job_.spec.mutable_generation();
    const auto is_open = [&](const std::string& name, bool is_usual,
                             const std::string& other_key = "") {
      const std::string key = "generation." + name;
      if (!Given("generation.from_model")) return !Given(key) && !Given(other_key);
      return is_usual && generation.from_model().find(name) != std::string::npos &&
             !(Given(key) && job_.Where(key).starts_with("--set"));
    };
    std::vector<std::string> names;
    if (is_open("beams", generation.beams() == 1)) names.emplace_back("beams");
    if (is_open("length_penalty", generation.length_penalty() == 1))
      names.emplace_back("length_penalty");
    if (is_open("max_tokens", !generation.has_max_tokens(), "data.max_target_tokens"))
      names.emplace_back("max_tokens");
    generation.set_from_model(names.empty() ? "none" : Join(names, "\n"));
  }

  static std::optional<std::string> IfUnknown(const std::string& section, const std::string& name,
                                              const std::string& where) {
    const std::string key = Child(section, name);
    if (std::ranges::count(KnownKeys(), key) > 0 || HolderOfVariable(key) != nullptr)
      return std::nullopt;
    return std::format("{}: unknown key {}; {}", where, Quoted(name),
                       AdviceOnUnknownKey(section, name));
  }

  // People paste whole blocks of Trainer's arguments, so an unknown key doesn't end the reading.
  void ReadDocument(const YAML::Node& node) {
    try {
      ReadSection("", node, "");
    } catch (const Error& error) {
      mistakes_.emplace_back(error.what());
    }
    if (!mistakes_.empty()) FailInvalid("{}", Join(mistakes_, "\n"));
  }

  void RequireOneAlternative() const {
    for (auto [given, fallback, what] : kAlternatives) {
      std::erase_if(given, [&](const std::string& key) { return !Given(key); });
      if (given.size() > 1)
        FailInvalid("{}: {} and {} both say {}; keep one", job_.Where(given[1]), given[0], given[1],
                    what);
    }
  }

  // `override` is empty for the file's own text, whose nodes know their lines. Recursion ends with
  // the known keys, so aliases can't make it loop.
  void ReadSection(const std::string& section, const YAML::Node& node,
                   const std::string& override) {
    for (const auto& entry : node) {
      const std::string where = override.empty() ? At(entry.first.Mark()) : override;
      const std::string name = entry.first.IsScalar() ? entry.first.Scalar() : "";
      if (const auto complaint = IfUnknown(section, name, where)) {
        if (!override.empty() || mistakes_.size() + 1 >= kMostUnknownKeys)
          FailInvalid("{}", *complaint);
        mistakes_.push_back(*complaint);
        continue;
      }
      const std::string key = Child(section, name);
      if (override.empty() && Given(key)) {
        FailInvalid("{}: {} was already given at {}; keep one", where, key, job_.Where(key));
      }
      if (!override.empty() && ++keys_in_override_ > kMaxKeysInOverride) {
        FailInvalid("--set gives {} and other keys more than the limit of {} times; give each once",
                    key, kMaxKeysInOverride);
      }
      ReadValue(key, entry.second, where, override);
    }
  }

  void ReadValue(const std::string& key, const YAML::Node& value, const std::string& where,
                 const std::string& override) {
    if (const JobKey* holder = HolderOfVariable(key)) {
      YAML::Node one;
      one[key.substr(holder->key.size() + 1)] = value;
      Assign(*holder, holder->key, one, where);
      return;
    }
    job_.origins[key] = where;
    if (const JobKey* setting = FindJobKey(key)) {
      Assign(*setting, key, value, where);
    } else if (key == "resources.ranks" && value.IsScalar()) {
      for (const char* end : {".min", ".max"}) Assign(*FindJobKey(key + end), key, value, where);
    } else if (key == "setup" && value.IsScalar()) {
      Assign(*FindJobKey("setup.run"), key, value, where);
    } else if (key == "setup" && value.IsSequence()) {
      FailInvalid("{}: setup takes lines of text, not a list; start them with `setup: |`", where);
    } else if (key == "parallel" && value.IsScalar()) {
      if (Lower(value.Scalar()) != "auto") {
        FailInvalid("{}: parallel must be auto, or keys such as {{shard: all}}; got {}", where,
                    Quoted(value.Scalar()));
      }
      Assign(*FindJobKey("parallel.auto"), key, YAML::Node("true"), where);
    } else if (value.IsMap()) {
      ReadSection(key, value, override);
    } else if (!value.IsNull()) {
      FailInvalid("{}: {} is a section; put its keys under it, indented: {}", where, key,
                  Join(NamesIn(key)));
    }
  }

  void Assign(const JobKey& setting, const std::string& shown_key, const YAML::Node& value,
              const std::string& where) {
    job_.origins[setting.key] = where;
    try {
      if (value.IsNull()) FailInvalid("has no value; give it one or remove it");
      if (setting.words) {
        setting.Set(job_.spec, WordsText(value));
        return;
      }
      if (setting.variables) {
        setting.Set(job_.spec, VariablesText(setting.Get(job_.spec), value));
        return;
      }
      if (setting.mapping && value.IsMap()) {
        setting.Set(job_.spec, MappingText(value));
        return;
      }
      if (setting.list && !value.IsScalar()) {
        setting.Set(job_.spec, ListText(value, setting.corpora));
        return;
      }
      if (!value.IsScalar()) {
        FailInvalid("must be {}, not a {}; quote text that starts with {}", setting.Expected(),
                    value.IsMap() ? "mapping" : "list", value.IsMap() ? '{' : '[');
      }
      setting.Set(job_.spec, value.Scalar());
    } catch (const Error& error) {
      FailInvalid("{}: {} {}", where, shown_key, error.what());
    }
  }

  JobFile job_;
  int keys_in_override_ = 0;
  std::vector<std::string> mistakes_;
};

}  // namespace

std::string JobFile::Where(const std::string& key) const {
  if (const auto found = origins.find(key); found != origins.end()) return found->second;
  const size_t dot = key.rfind('.');
  return dot == key.npos ? path.string() : Where(key.substr(0, dot));
}

JobFile ParseJob(const std::string& text, const fs::path& path,
                 std::span<const std::string> overrides) {
  if (text.size() > kMaxJobFileBytes) FailInvalid("{}: a job file is at most 1 MiB", path.string());
  Parser parser(path);
  parser.ReadText(text);
  for (const std::string& override : overrides) parser.ReadOverride(override);
  return parser.Finish();
}

JobFile LoadJobFile(const fs::path& path, std::span<const std::string> overrides) {
  std::string text;
  try {
    text = ReadFile(path, kMaxJobFileBytes);
  } catch (const Error& error) {
    FailInvalid("{}", error.what());
  }
  return ParseJob(text, path, overrides);
}

JobFile ReviseJob(const v1::JobSpec& spec, std::span<const std::string> overrides) {
  Parser parser("job");
  parser.ReadStored(spec);
  for (const std::string& override : overrides) parser.ReadOverride(override);
  return parser.Finish();
}

bool IsRevisable(std::string_view override) {
  // By its section, so that a misspelt key goes on to the parser and its advice.
  return AnyKeyAt(override.substr(0, override.find_first_of(".=")),
                  [](const JobKey& key) { return key.effect == JobKey::Effect::kPlacement; });
}

bool MendsProgram(std::string_view override) {
  const std::string_view section = Trim(override.substr(0, override.find_first_of(".=")));
  return section == "recovery" || (section != "folder" && section != "checkpoint" &&
                                   AnyKeyAt(section, [](const JobKey& key) {
                                     return key.scope == JobKey::Scope::kCommands;
                                   }));
}

Json SpecToJson(const v1::JobSpec& spec) {
  Json json;
  for (const JobKey& setting : JobKeys()) {
    std::string pointer = "/" + setting.key;
    std::ranges::replace(pointer, '.', '/');
    Json value = setting.Get(spec);
    if (value.is_null() || !setting.AppliesTo(spec)) continue;
    if (setting.words || setting.variables)
      value = ParseJson(value.get<std::string>(), setting.key);
    if (setting.mapping) {
      const auto pairs = PairsIn(value.get<std::string>());
      value = ObjectOf(JsonMembers(pairs.begin(), pairs.end()));
    }
    if (setting.list) {
      Json items = Json::array();
      for (const std::string& line : Split(value.get<std::string>(), "\n"))
        items.push_back(setting.corpora ? CorpusToJson(line) : Json(line));
      if (items.size() > 1 || std::ranges::any_of(items, &Json::is_object)) value = items;
    }
    json[Json::json_pointer(pointer)] = value;
  }
  for (const char* key : {"validation", "test"}) {
    if (IsCommand(spec)) break;
    Json& value = json["data"][key];
    if (const auto fraction = ParseNumber(value.is_string() ? value.get<std::string>() : ""))
      value = *fraction;
  }
  if (spec.parallel().auto_()) json["parallel"] = "auto";
  const auto& ranks = spec.resources().ranks();
  if (ranks.min() == ranks.max()) json["resources"]["ranks"] = ranks.min();
  return json;
}

Json DecisiveKeysToJson(const v1::JobSpec& spec) {
  Json json = SpecToJson(spec);
  for (const JobKey& key : JobKeys()) {
    if (key.effect != JobKey::Effect::kNothing && key.effect != JobKey::Effect::kPlacement)
      continue;
    // No section has keys of both sorts, which a test checks.
    json.erase(key.key.substr(0, key.key.find('.')));
  }
  return json;
}

}  // namespace muster
