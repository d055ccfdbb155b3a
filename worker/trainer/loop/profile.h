// The timeline of profile.steps, in the Trace Event format that Perfetto opens.
#pragma once

#include <string>

#include "worker/trainer/kernels/trace.h"
#include "worker/trainer/loop/rank.h"

namespace muster {

// Covers the step that the rank is about to take, if the job profiles that one.
class StepProfile {
 public:
  explicit StepProfile(Rank& rank);

  // Adds every rank's spans to the state's findings.
  void Gather();

 private:
  Rank& rank_;
  std::optional<Trace> trace_;
};

std::string TraceFile(const Findings& findings);

}  // namespace muster
