// Whether a job's model and data go together. Both throw kInvalid if they don't.
#pragma once

#include <string>
#include <vector>

#include "worker/trainer/data/summary.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

void RequireRowsFor(const DataSummary& summary, const TransformerSpec& model);
// Returns what could spoil the run.
std::vector<std::string> CheckFitness(const PreparedJob& job, DataSummary summary);

}  // namespace muster
