// What people ask of jobs.
#pragma once

#include "coordinator/core/state.h"

namespace muster::core {

void Handle(Turn& turn, const SubmitJob& submit);
void Handle(Turn& turn, const CancelJob& cancel);
void Handle(Turn& turn, const PauseJob& pause);
void Handle(Turn& turn, const ResumeJob& resume);
void Handle(Turn& turn, const PrioritizeJob& request);
void Handle(Turn& turn, const DeleteJob& request);

}  // namespace muster::core
