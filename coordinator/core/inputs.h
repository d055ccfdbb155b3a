// The inputs that a job gets after its submission: from the Hub, or from an earlier job.
#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

void Handle(Turn& turn, const HubFetch& fetch);

// Throws unless model.from of job:ID names a job that trains, and data of job:ID one that predicts.
void RequireSourceJobs(const State& state, const JobSettings& settings,
                       const v1::JobInputs& inputs);
// Gives a new job that starts from another's model that one's split, unless it names its own.
void InheritSplit(Turn& turn, JobEntry& job);
// Takes the earlier jobs' model and predictions once they have them, and fails the job if they
// won't.
void FollowSourceJobs(Turn& turn, JobEntry& job);

bool HasInputs(const JobEntry& job);

}  // namespace muster::core
