#include "common/job/corpus.h"

#include <absl/strings/str_replace.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/job/job_key.h"

namespace muster {
namespace {

constexpr std::string_view kBothWaysArrow = " <-> ";
constexpr std::string_view kStartOfKeys = R"({"path":)";

bool FlagOfCorpus(const std::string& name, const std::string& text) {
  const std::string word = Lower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  FailInvalid("has {}: {}; make it true or false", name, Quoted(text));
}

void SetPath(std::string_view text, Corpus& corpus) {
  corpus.path = absl::StrReplaceAll(Trim(text), {{kBothWaysArrow, kPairArrow}});
  corpus.both_ways = text.find(kBothWaysArrow) != text.npos;
  const std::vector<std::string> sides = Split(corpus.path, kPairArrow);
  if (sides.empty()) FailInvalid("has an item with no path; give it one");
  if (corpus.path.starts_with("job:")) {
    const std::string_view digits = Trim(std::string_view(corpus.path).substr(4));
    const auto job = ParseCount(digits);
    // Anything else that starts so may be the name of a file.
    if (job && digits.find_first_not_of("0123456789") == digits.npos) {
      corpus.origin = Corpus::Origin::kJob;
      corpus.job = *job;
      return;
    }
  }
  if (IsOnHub(sides[0])) corpus.origin = Corpus::Origin::kHub;
  for (const std::string& side : sides) {
    if (IsOnHub(side) != IsOnHub(sides[0]))
      FailInvalid("pairs a local file with one on the Hub; download that one first");
  }
}

// Returns false if it isn't one of the keys that only a corpus has.
bool SetOwnKey(const std::string& name, const std::string& text, Corpus& corpus) {
  if (name == "path") {
    SetPath(text, corpus);
  } else if (name == "name") {
    if (text.size() > 100 || text != Printable(text) || text.find_first_of("\t\n") != text.npos)
      FailInvalid("has a name that isn't one line of at most 100 bytes; shorten it");
    corpus.name = text;
  } else if (name == "weight") {
    corpus.weight = ParseNumber(text).value_or(0);
    if (corpus.weight < 1e-3 || corpus.weight > 1e3)
      FailInvalid("has weight: {}; make it a number from 0.001 to 1000", Quoted(text));
  } else if (name == "reverse") {
    corpus.reverse = FlagOfCorpus(name, text);
  } else if (name == "both_ways") {
    corpus.both_ways |= FlagOfCorpus(name, text);
  } else if (name == "config" || name == "split") {
    (name == "config" ? corpus.config : corpus.split) = Printable(text);
  } else {
    return false;
  }
  return true;
}

void SetJobKey(const std::string& name, const std::string& text, v1::JobSpec& spec) {
  static const std::vector<const JobKey*> kKeys = KeysOfACorpus();
  const auto found = std::ranges::find(kKeys, "data." + name, &JobKey::key);
  if (found == kKeys.end()) {
    std::vector<std::string> names;
    for (const Json schemas = SchemasOfCorpusKeys(); const auto& own : schemas.items())
      names.push_back(own.key());
    for (const JobKey* key : kKeys) names.push_back(key->key.substr(key->key.find('.') + 1));
    FailInvalid("has an item with the unknown key {}; the nearest is {}, and an item takes {}",
                Quoted(name), Nearest(name.substr(0, 100), names), Join(names));
  }
  try {
    // An empty template undoes the job's.
    text.empty() && (*found)->choices.empty() ? (*found)->Clear(spec) : (*found)->Set(spec, text);
  } catch (const Error& error) {
    FailInvalid("has an item whose {} {}", name, error.what());
  }
}

}  // namespace

std::vector<const JobKey*> KeysOfACorpus() {
  std::vector<const JobKey*> keys;
  for (const char* name :
       {"source",   "target", "text",     "choices", "prefix", "source_language", "target_language",
        "language", "task",   "group",    "replies", "format", "delimiter",       "quotes",
        "sheet",    "header", "encoding", "answers", "ignore", "bad_rows"})
    keys.push_back(FindJobKey(std::format("data.{}", name)));
  return keys;
}

Json SchemasOfCorpusKeys() {
  const Json text = {{"type", {"string", "number"}}};
  const Json flag = {{"type", {"boolean", "string"}}};
  return {{"path", text},      {"name", text},   {"weight", text}, {"reverse", flag},
          {"both_ways", flag}, {"config", text}, {"split", text}};
}

std::string CorpusLine(const Json& keys) {
  Json ordered = {{"path", keys.at("path")}};
  ordered.update(keys);
  return ordered.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json CorpusToJson(const std::string& line) {
  return line.starts_with(kStartOfKeys) ? ParseJson(line, "has an item that is") : Json(line);
}

std::string WithPaths(std::string_view lines,
                      const std::function<std::string(const std::string&)>& change) {
  std::vector<std::string> items = Split(lines, "\n");
  for (std::string& line : items) {
    Json keys = CorpusToJson(line);
    Json& given = keys.is_object() ? keys["path"] : keys;
    const std::string path = given.is_string() ? given.get<std::string>() : given.dump();
    const std::string_view arrow =
        path.find(kBothWaysArrow) == path.npos ? kPairArrow : kBothWaysArrow;
    std::vector<std::string> sides = Split(path, arrow);
    std::ranges::transform(sides, sides.begin(), change);
    given = Join(sides, arrow);
    line = keys.is_object() ? CorpusLine(keys) : Join(sides, arrow);
  }
  return Join(items, "\n");
}

Corpus ParseCorpus(const std::string& line, v1::JobSpec& spec, bool& sets_keys) {
  Corpus corpus{.config = spec.data().config()};
  Json keys = CorpusToJson(line);
  if (keys.is_string()) keys = {{"path", line}};
  sets_keys = false;
  for (const auto& [name, value] : keys.items()) {
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    if (SetOwnKey(name, text, corpus)) continue;
    SetJobKey(name, text, spec);
    sets_keys = true;
  }
  return corpus;
}

void CheckCorpora(std::string_view lines) {
  const std::vector<std::string> items = Split(lines, "\n");
  int with_keys = 0;
  for (const std::string& line : items) {
    v1::JobSpec spec;
    bool sets_keys = false;
    ParseCorpus(line, spec, sets_keys);
    if (sets_keys && ++with_keys > 2000)
      FailInvalid("has more than the limit of 2,000 items with keys of their own; use globs");
  }
}

std::optional<char> ParseDelimiter(std::string_view text) {
  if (Lower(text) == "tab" || text == "\\t") return '\t';
  if (text.size() != 1 || text[0] <= 0 || text[0] == '"' || text[0] == '\n') return std::nullopt;
  return text[0];
}

}  // namespace muster
