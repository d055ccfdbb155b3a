// A paper's table: a row for each run, which is the jobs that differ only in their seed, and a
// column for each direction of each test set.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "jobctl/report/comparison.h"
#include "jobctl/report/rescoring.h"

namespace muster {

class RunTable {
 public:
  // Jobs without the comparison's metric have no row.
  explicit RunTable(const Comparison& comparison);

  // Tests each run against the baseline's, and each job against the baseline itself.
  void TestAgainst(int64_t baseline, const std::function<Rescored(const v1::Job&)>& rescore,
                   Comparison& comparison);

  bool empty() const { return runs_.empty(); }
  // Whether it shows more than the ranking does.
  bool IsTelling() const;
  // Cells are such as "31.2 ± 0.4*".
  Table ToTable() const;
  // With a column for each number.
  Table ToNumbers() const;
  // Of the job's run. Null if it has none.
  Json ToJson(int64_t job) const;
  std::string Legend() const;

 private:
  // An empty field stands for any.
  struct Column {
    ScoreLabels labels;
    std::string Name() const;
  };
  struct Cell {
    std::optional<double> mean, deviation, p_value;
  };
  struct Run {
    std::string name;
    std::vector<int64_t> jobs;
    std::vector<Cell> cells;
  };

  void AddColumns(const Json& scores);

  std::string metric_;
  std::string baseline_;  // The name of its run.
  std::vector<Column> columns_;
  std::vector<Run> runs_;
};

}  // namespace muster
