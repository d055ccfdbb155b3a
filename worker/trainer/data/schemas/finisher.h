#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/job/text_template.h"
#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

// Applies the settings that mean the same in every schema. Both of its arguments must outlive it.
class Finisher {
 public:
  Finisher(const ReadingSettings& data, const RowUse& use);

  // Those that it may read.
  std::vector<std::string> Columns() const;
  // It adds a dialogue for each that is also used the other way. Throws kInvalid.
  void Finish(const Json& row, std::vector<Dialogue>& dialogues);

 private:
  void NameLanguages(const Json& row, Dialogue& dialogue);
  bool AreSame(const std::string& a, const std::string& b);
  void Respell(std::string& language);
  void AddPrefix(const Json& row, Dialogue& dialogue) const;
  void ChooseReplies(Dialogue& dialogue) const;

  const ReadingSettings& data_;
  const RowUse& use_;
  std::optional<TextTemplate> prefix_, language_, task_, group_, source_language_, target_language_,
      trained_prefix_;
  // ICU is too slow to ask for each row.
  std::map<std::pair<std::string, std::string>, bool> sameness_;
  std::map<std::string, std::string> spellings_;
};

// Gives it kTranslationPrefix.
void AskForLanguage(const std::string& language, Dialogue& dialogue);

}  // namespace muster
