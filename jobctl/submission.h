#pragma once

#include <string>

#include "common/job/local_inputs.h"
#include "jobctl/client.h"

namespace muster {

// Uploads the job's local files, queues it, and returns its id. `submission_id` may be empty.
// `plan` is what SettleLayout gave.
int64_t SubmitJob(const Client& client, const v1::JobSpec& spec, const LocalInputs& local,
                  const std::string& submission_id, const std::string& plan = "");

}  // namespace muster
