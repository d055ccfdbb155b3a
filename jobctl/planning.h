// Finds out what a plan needs to know: the model's shape, the data's lengths and the hardware.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/job/local_inputs.h"
#include "common/plan/planner.h"
#include "jobctl/client.h"

namespace muster {

// Has muster-trainer read the data, if both are on this machine. `connect` is called only for a
// model that comes from another job.
PlannedJob StudyJob(const JobFile& job, const std::function<Client()>& connect);

// With the speed of a link, if the ranks span machines. Throws kRefused if no worker suits the job.
Hardware StudyCluster(const Client& client, const ResourceSettings& resources);

// Gives a job that names no layout the default for its model, and returns the reason if there is
// anything to say. `connect` may be null, and another job's model is then not looked at.
std::string TakeDefaultLayout(const std::function<Client()>& connect, JobFile& job,
                              const LocalInputs& inputs);
// Before a submit. Throws kRefused if the job can't fit. Gives it the plan's pick if its layout is
// `auto`, or the default if it has none, and returns the reason. Warns of a slow layout on stderr.
std::string SettleLayout(const std::function<Client()>& connect, JobFile& job,
                         const LocalInputs& inputs);
// The same before a resume, with the pick added to the request.
void SettleLayout(const Client& client, v1::ResumeRequest& request);

}  // namespace muster
