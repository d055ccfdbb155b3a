#pragma once

#include <map>
#include <string>
#include <vector>

#include "jobctl/report/runs.h"

namespace muster {

struct JobHistory {
  std::vector<v1::StepMetrics> steps;
  std::vector<v1::Event> events;
};

// One page that needs no other file and no network. `histories` is by job id.
std::string ReportPage(const Comparison& comparison, const RunTable& runs,
                       const std::map<int64_t, JobHistory>& histories);

}  // namespace muster
