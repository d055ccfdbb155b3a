#include "common/hub/retries.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/units.h"
#include "common/base/waiting.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr int kHubTries = 5;
// The Hub counts requests in windows of five minutes, which other downloads may use up too.
constexpr std::chrono::seconds kPatienceForLimits = 30min;

}  // namespace

void HubRetries::Run(const std::string& file, const std::function<void()>& attempt) {
  const auto give_up = [&](const Error& error, std::string_view advice) {
    Fail(ErrorKind::kUnreachable, "can't fetch {} of {} from {}: {}; {}", file, repository_,
         options_.endpoint, error.what(), advice);
  };
  for (setbacks_ = {};;) {
    try {
      attempt();
      patient_ = true;  // The Hub has answered, so it is worth waiting for.
      return;
    } catch (const HubBusy& busy) {
      if (SitOut(file, busy)) continue;
      const std::string wait = busy.wait() > 0s ? FormatDuration(busy.wait()) : "a few minutes";
      give_up(busy, std::format("it is limiting requests, so wait {}{}, then {}", wait,
                                options_.token.empty() ? " or set HF_TOKEN for a higher limit" : "",
                                options_.try_again));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable) throw;
      if (!BackOff(file, error))
        give_up(error, "check the network and HF_ENDPOINT, or name a local copy");
    }
  }
}

bool HubRetries::BackOff(const std::string& file, const Error& error) {
  const auto delay = options_.first_retry * (1 << setbacks_.failures);
  if (!patient_ || ++setbacks_.failures >= kHubTries) return false;
  options_.progress(std::format("{}: {}; trying again", file, error.what()));
  return SleepFor(delay, options_.stop);
}

bool HubRetries::SitOut(const std::string& file, const HubBusy& busy) {
  if (!patient_ || busy.wait() > kPatienceForLimits - setbacks_.waited) return false;
  // The Hub rounds its time down. If it names too short a time, or none, the waits double.
  const auto wait =
      std::max<std::chrono::seconds>(busy.wait() + 1s, 1s * (1 << std::min(setbacks_.limits++, 6)));
  setbacks_.waited += wait;
  const auto describe = [&](Seconds left) {
    return std::format("{}: waiting {} for the Hub's rate limit ({}){}", file, FormatDuration(left),
                       busy.what(), options_.token.empty() ? "; HF_TOKEN raises the limit" : "");
  };
  // Not every caller shows progress, and minutes of silence would look like a hang.
  spdlog::warn("{}, {}", repository_, describe(wait));
  const auto end = Clock::now() + wait;
  for (auto now = Clock::now(); now < end; now = Clock::now()) {
    options_.progress(describe(end - now));
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - now);
    if (!SleepFor(std::min(left, 1000ms), options_.stop)) return false;
  }
  return true;
}

}  // namespace muster
