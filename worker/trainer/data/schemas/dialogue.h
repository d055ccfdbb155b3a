// What a row says, whatever its format and schema.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/text/utterance.h"

namespace muster {

// What asks for a language, if the model has no tags.
inline constexpr const char* kTranslationPrefix = "translate to {language}: ";

// As the data names its languages. Either may be unknown.
struct LanguagePair {
  std::string from, to;

  // "de->en", or nothing if neither is known.
  std::string Name() const;
  static LanguagePair Named(std::string_view name);
};

// For each AnswerKind, the choice that an answer would name if it were of that kind.
using AnswerPlaces = std::array<std::optional<size_t>, kAnswerKindNames.size()>;

// A plain pair is a dialogue of two turns, and a document is one of a single turn and no replies.
struct Dialogue {
  std::string prefix;
  std::vector<Utterance> turns;
  // Each is an example: that turn is the target, and those before it are the input. The place just
  // past the last turn stands for an input with no target.
  std::vector<size_t> replies;
  std::string language;
  std::string task;
  std::string group;
  bool is_document = false;
  std::vector<std::string> choices;  // If the reply is to be picked from these.
  size_t answer = 0;                 // Its place among them.
  AnswerPlaces answer_places;
  bool answer_is_number = false;              // As its format stores it.
  std::vector<std::string> other_references;  // Beside the last turn.
  std::string prefix_template;
  bool asks_in_words = false;   // The prefix is kTranslationPrefix, which a tag may replace.
  bool is_translation = false;  // It is asked for its language if the job writes several.
  LanguagePair direction;
  std::string source_language, target_language;  // For the model to be told.
  Json tools;
  Json template_variables;
  int64_t line = 0;
  Json id;
  std::string left_out;          // Why it is no example, such as "marked as bad".
  std::set<std::string> unused;  // Parts of its row that it has no place for.
};

// What is decided once for all of a job's files. The first rules decided none of it.
struct JobReading {
  // Where a row has several languages, these are the two to use. With no target, all the others
  // are.
  std::string source_language, target_language;
  bool asks_language = false;          // Translations are into several.
  std::vector<std::string> languages;  // As the training data spells them.
  AnswerKind answers{};
  std::set<Header> headers;
  bool expects_no_header = false;
  std::string trained_prefix;  // What the model had before each input.
};

// What a job can do with a file's rows.
struct RowUse {
  // When a `text` column is read as a document. data.text goes before every other schema.
  enum class Documents : uint8_t { kNever, kIfNothingElse, kFirst };

  bool needs_targets = true;
  Documents documents = Documents::kNever;
  bool reverse = false;
  bool both_ways = false;
  bool surveys = false;  // The rows are read only to decide the job's reading.
  JobReading reading;
};

struct ReadReport {
  std::string schema;   // Empty if no row was good.
  std::string meaning;  // Such as "{question} into {answer}".
  FileForm form;
  int64_t skipped_rows = 0;
  std::string first_skipped;       // Its place and cause.
  std::set<std::string> prefixes;  // Their templates; an empty one for rows with none.
  std::set<std::string> source_languages, target_languages;  // As the model was told them.
  std::set<std::string> directions;
  std::set<std::string> unused;       // Columns and parts of turns.
  std::set<std::string> turn_fields;  // What only a chat template can use.
  std::map<std::string, int64_t> left_out;
};

// Counts a bad row, or throws kInvalid if `data` doesn't let it be skipped.
void NoteBadRow(const ReadingSettings& data, const std::string& where, const std::string& cause,
                ReadReport& report);

// A bad row throws kInvalid with its file, line and cause, unless `data` says to skip it.
// `report` is filled in as the rows are read.
void ReadDialogues(const DataSource& source, const ReadingSettings& data, const RowUse& use,
                   ReadReport& report, const std::function<void(Dialogue)>& visit);

}  // namespace muster
