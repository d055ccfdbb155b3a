// An item of data.train, data.validation or data.test. It is stored as one line: its path, or if it
// has other keys, a JSON object that starts with that.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/job/sources.h"

namespace muster {

struct JobKey;
struct ReadingSettings;

struct Corpus {
  enum class Origin : uint8_t { kLocal, kHub, kJob };

  std::string path;  // A pattern, or two with kPairArrow between them.
  Origin origin{};
  int64_t job = 0;  // Whose predictions it is.
  std::string name;
  double weight = 1;
  bool reverse = false;
  bool both_ways = false;
  std::string config, split;  // As a data set's card names them.
  // Null unless it has keys of its own for how rows are read.
  std::shared_ptr<const ReadingSettings> reading;
};

// Those of the job's keys that a corpus may set for itself.
std::vector<const JobKey*> KeysOfACorpus();
// The JSON Schema of each key that only a corpus has.
Json SchemasOfCorpusKeys();

// `keys` is an object of texts, with a path.
std::string CorpusLine(const Json& keys);
// Undoes that. A line that is only a path stays text.
Json CorpusToJson(const std::string& line);

// Gives each item of `lines` the path that `change` makes of its own.
std::string WithPaths(std::string_view lines,
                      const std::function<std::string(const std::string&)>& change);

// Also gives `spec` the job's keys that the corpus sets, and says if there are any. Both of these
// throw kInvalid, with no location.
Corpus ParseCorpus(const std::string& line, v1::JobSpec& spec, bool& sets_keys);
void CheckCorpora(std::string_view lines);

// Of data.delimiter.
std::optional<char> ParseDelimiter(std::string_view text);

}  // namespace muster
