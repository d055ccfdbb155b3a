// Turns the Hub's refusals into errors that name the cause and the way out.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "common/base/error.h"
#include "common/hub/http.h"
#include "common/hub/hub.h"

namespace muster {

// What was asked for.
struct HubSubject {
  bool is_model = true;
  std::string name;
  std::string revision;
};

// The repository is public, but the caller hasn't been let past its licence.
class HubGated : public Error {
 public:
  explicit HubGated(const std::string& message) : Error(ErrorKind::kInvalid, message) {}
};

// The Hub wants no requests for a while.
class HubBusy : public Error {
 public:
  HubBusy(const std::string& message, std::chrono::seconds wait)
      : Error(ErrorKind::kUnreachable, message), wait_(wait) {}
  // As the Hub gave it, however long. Zero if it gave none.
  std::chrono::seconds wait() const { return wait_; }

 private:
  std::chrono::seconds wait_;
};

// Throws one of the above, kUnreachable for a passing error, or kInvalid.
void RequireHubSuccess(const HttpResponse& response, const HubSubject& subject,
                       const HubOptions& options);

struct HubFile {
  std::string name;
  std::string commit;
  uint64_t size = 0;
};

// If a download was refused for its size, throws kInvalid with a command that caches the file.
void RequireNotTooLarge(const HttpResponse& response, const HubFile& file,
                        const HubSubject& subject, const HubOptions& options);

}  // namespace muster
