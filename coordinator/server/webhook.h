#pragma once

#include <mutex>
#include <string>
#include <thread>

#include "coordinator/server/engine.h"

namespace muster {

// Posts JSON to an address when a job ends or a node is lost, in order and at least once. It reads
// the events from the database, so nothing waits for it and a restart loses none. Thread-safe.
class Webhook {
 public:
  // With no `url` it does nothing. Throws kInvalid for one that isn't HTTP or HTTPS.
  Webhook(Engine& engine, std::string url, const fs::path& state_folder);

  // Empty if the last call worked. It never holds the address, which is a secret of its own.
  std::string LastError() const;

 private:
  void Run(int64_t last, const std::stop_token& stop);
  // Empty for an event that is no news to the receiver.
  std::string BodyOf(const v1::Event& event);
  // Returns false if it is worth another try.
  bool Post(const std::string& body, const std::stop_token& stop);

  Engine& engine_;
  const std::string url_;
  const fs::path cursor_;  // Holds the id of the last event that has been dealt with.

  mutable std::mutex mutex_;  // Guards `error_`.
  std::string error_;

  std::jthread thread_;
};

}  // namespace muster
