// Whose fault a failure is. The node is suspected first, and the job only when no node is left that
// could do better.
#pragma once

#include <string>

#include "coordinator/core/state.h"

namespace muster::core {

// `incomplete` says that the coordinator lacks a piece of the job's latest checkpoint.
void TakeFailure(Turn& turn, JobEntry& job, const v1::Member& member, const v1::Failure& failure,
                 bool incomplete);
void TakeFailedExport(Turn& turn, JobEntry& job, v1::Member& member, const std::string& why);
// Call before a death on the node is charged to the job. A node that has most of a job's deaths is
// avoided, and spends no more of its restarts.
void BlameDeath(Turn& turn, JobEntry& job, const NodeEntry& node, const std::string& why);
// Call when a member first tells the hash of its data. Drops those that read something else.
void CompareData(Turn& turn, JobEntry& job, const v1::Member& member);

// The node has finished a step of the job.
void NoteStep(JobEntry& job, const std::string& node, int64_t step);
void RetryAvoidedNodes(Turn& turn, JobEntry& job);

}  // namespace muster::core
