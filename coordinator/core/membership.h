// The only changes that are ever made to a job's set of processes.
#pragma once

#include <string>

#include "coordinator/core/state.h"

namespace muster::core {

// Ends the generation, if it has a group. The members stay, and wait for the next.
void Dissolve(Turn& turn, JobEntry& job);
// Has the members killed, and ends the generation if one of them was in its group.
void DropMembers(Turn& turn, JobEntry& job, const MemberFilter& which);
// Starts a process with no rank yet.
void AddMember(Turn& turn, JobEntry& job, const NodeEntry& node, int slot, bool from_storage);
// Makes these members the generation's group, in whole replicas, and the others spares. Each keeps
// its rank if it can, or else its place in a replica. One that holds anything and gets no rank is
// dropped.
void FormGroup(Turn& turn, JobEntry& job, const MemberFilter& which);
// Drops every member, and forgets the steps after the last checkpoint.
void RollBack(Turn& turn, JobEntry& job);
// Makes the last checkpoint's step that of a job with no members.
void GoToCheckpoint(Turn& turn, JobEntry& job);
// Has a new job begin at another one's checkpoint.
void StartFrom(Turn& turn, JobEntry& job, const v1::Checkpoint& start);
// Frees all of a job's slots without losing a step: those that hold the state save it first.
void SaveAndRelease(Turn& turn, JobEntry& job, const std::string& why);
// Ends or pauses the job.
void Stop(Turn& turn, JobEntry& job, v1::JobState state, const std::string& reason);

// An unplanned failure. The job goes on without the members `lost`, from the survivors' memory if
// it can. If `charge`, that spends a restart, or fails a job that has none left.
void Recover(Turn& turn, JobEntry& job, const MemberFilter& lost, const std::string& cause,
             bool charge = true);

}  // namespace muster::core
