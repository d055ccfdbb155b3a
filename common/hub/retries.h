#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "common/hub/hub.h"
#include "common/hub/refusals.h"

namespace muster {

// Repeats requests for one repository through passing errors and rate limits, and tells
// `options.progress` what it is waiting for.
class HubRetries {
 public:
  HubRetries(std::string repository, const HubOptions& options)
      : repository_(std::move(repository)), options_(options) {}

  // While not patient, the first failure is final. Any success brings patience back.
  void SetPatient(bool patient) { patient_ = patient; }
  // Repeats `attempt` while it throws kUnreachable. Throws that when it gives up or is stopped.
  void Run(const std::string& file, const std::function<void()>& attempt);
  // For an attempt to call when new bytes have come. Earlier failures then no longer count.
  void NoteProgress() { setbacks_ = {}; }

 private:
  struct Setbacks {
    int failures = 0;
    int limits = 0;
    std::chrono::seconds waited{};  // For those limits.
  };

  // Each returns false if there is to be no other attempt.
  bool BackOff(const std::string& file, const Error& error);
  bool SitOut(const std::string& file, const HubBusy& busy);

  std::string repository_;
  const HubOptions& options_;
  bool patient_ = true;
  Setbacks setbacks_;
};

}  // namespace muster
