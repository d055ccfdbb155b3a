#pragma once

#include "worker/trainer/data/summary.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// A generation_config.json that has this key is one of Muster's.
inline constexpr const char* kWrittenByMusterKey = "written_by_muster";

// The files with which other programs prompt, search and stop as the job does.
FileContents ExportedSettings(const PreparedJob& job, const DataSummary& summary);

}  // namespace muster
