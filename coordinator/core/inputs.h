// The inputs that a job gets after its submission: from the Hub, or from an earlier job.
#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

void Handle(Turn& turn, const HubFetch& fetch);

// Throws unless a model.from of job:ID names a job that trains.
void RequireSourceJob(const State& state, const ModelSettings& model);
// Takes the earlier job's model once it has one, and fails the job if it won't.
void FollowSourceJob(Turn& turn, JobEntry& job);

bool HasInputs(const JobEntry& job);

}  // namespace muster::core
