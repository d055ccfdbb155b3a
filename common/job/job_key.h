// Every key of a job file, declared once, in keys.cc. The parser, its errors, the stored form, the
// JSON Schema and docs/job-file.md all come from this list.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "proto/job.pb.h"

namespace muster {

struct JobKey {
  // What else changes with the key.
  enum class Effect : uint8_t {
    kResult,    // The weights, or the predictions.
    kExamples,  // Those too, by how a row becomes examples. It is part of the data cache's key.
    kNothing,   // No result, by more than rounding.
    kPlacement  // Likewise, and it may be changed in a job that exists.
  };
  // The jobs that it means anything to.
  enum class Scope : uint8_t { kModels, kCommands, kAll };

  std::string key;            // The path to its field in JobSpec, which also gives its type.
  std::string default_value;  // Empty if there is none.
  std::string help;
  double min = 0;  // For numbers.
  double max = 0;
  std::vector<std::string> choices;           // For words.
  void (*check)(std::string_view) = nullptr;  // For other text; throws kInvalid.
  bool list = false;     // Also takes a list, which it stores with one item on each line.
  bool words = false;    // Takes a list of arguments or a shell's line, and stores a JSON array.
  bool mapping = false;  // Takes names with values, and stores "name: value" on each line.
  bool variables =
      false;             // Takes names with any text, each also as KEY.NAME; stores a JSON object.
  bool corpora = false;  // A list whose items may have keys of their own, as corpus.h says.
  Effect effect = Effect::kResult;
  Scope scope = Scope::kModels;

  // Throws kInvalid with the cause, and with no location.
  void Set(v1::JobSpec& spec, const std::string& text) const;
  void Clear(v1::JobSpec& spec) const;
  // Null if unset, unless its type's zero is asked for.
  Json Get(const v1::JobSpec& spec, bool even_if_unset = false) const;
  bool AppliesTo(const v1::JobSpec& spec) const;
  // "a whole number from 1 to 4096".
  std::string Expected() const;
};

std::span<const JobKey> JobKeys();
const JobKey* FindJobKey(std::string_view key);
// Whether that key, or any key in that section, passes the test.
bool AnyKeyAt(std::string_view path, const std::function<bool(const JobKey&)>& test);

// The table of keys, in Markdown.
std::string KeysReference();

}  // namespace muster
