// What a row says, whatever its format and schema.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/job/settings.h"
#include "worker/trainer/data/readers/rows.h"
#include "worker/trainer/text/utterance.h"

namespace muster {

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
  bool schema_names_target =
      false;  // The prefix is its schema's, and only names the language to write.
  std::string source_language, target_language;
  Json tools;
  Json template_variables;
  std::string where;  // Its row's file and line.
};

// What a job can do with rows.
struct RowUse {
  // When a `text` column is read as a document. data.text goes before every other schema.
  enum class Documents : uint8_t { kNever, kIfNothingElse, kFirst };

  bool needs_targets = true;
  Documents documents = Documents::kNever;
};

struct ReadReport {
  std::string schema;  // Empty if no row was good.
  int64_t skipped_rows = 0;
  std::string first_skipped;  // Its place and cause.
  std::string prefix;         // The template of any that the schema gives.
  std::set<std::string> source_languages, target_languages;  // As the model was told them.
};

// Counts a bad row, or throws kInvalid if `data` doesn't let it be skipped.
void NoteBadRow(const ReadingSettings& data, const std::string& where, const std::string& cause,
                ReadReport& report);

// A bad row throws kInvalid with its file, line and cause, unless `data` says to skip it.
ReadReport ReadDialogues(const DataSource& source, const ReadingSettings& data, RowUse use,
                         const std::function<void(Dialogue)>& visit);

}  // namespace muster
