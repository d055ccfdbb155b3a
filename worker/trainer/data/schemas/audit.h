#pragma once

#include <map>
#include <string>
#include <vector>

#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

// Accounts for the columns of a row that its schema doesn't read: each is bookkeeping, or a mark on
// the reply, or is reported. The settings must outlive it.
class RowAudit {
 public:
  // `used` are names as templates write them.
  RowAudit(std::vector<std::string> used, const ReadingSettings& data, const RowUse& use);

  bool Uses(const std::string& column) const;
  // Leaves out the dialogues of a row that is marked as bad.
  void Check(const Json& row, std::vector<Dialogue>& dialogues, ReadReport& report);

 private:
  void Report(const std::string& name, std::set<std::string>& names) const;

  std::vector<std::string> used_;
  const ReadingSettings& data_;
  bool heeds_marks_;
  std::map<std::string, bool, std::less<>> settled_;  // Whether a column needs no look.
};

}  // namespace muster
