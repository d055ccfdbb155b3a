#include "jobctl/follow.h"

#include <CLI/Error.hpp>
#include <iostream>
#include <thread>

#include "common/base/error.h"
#include "common/base/unicode.h"
#include "common/cli/progress_line.h"
#include "common/records/records.h"
#include "jobctl/job_view.h"
#include "jobctl/output.h"

namespace muster {
namespace {

using namespace std::chrono_literals;

constexpr int kJobFailed = 100;
constexpr int kTimedOut = 101;
constexpr int kJobCancelled = 103;

// Nothing more happens to a job that has used up its time, unless someone resumes it.
bool IsOver(const v1::Job& job) {
  return HasEnded(job) || (job.state() == v1::PAUSED && job.out_of_time());
}

class Follower {
 public:
  explicit Follower(const Client& client) : client_(client) {}

  void Show(const v1::Job& job) {
    if (job.latest().step() > 0) training_.Add(job.latest());
    const std::string bar = training_.Describe(job.total_steps());
    const bool training = job.reason() == "training" || job.reason() == "running" || HasEnded(job);
    if (training || bar.empty()) {
      line_.Show(bar.empty() && !HasEnded(job) ? job.reason() : bar);
    } else {
      line_.Show(std::format("{} {}", StepsOf(job), job.reason()));
    }
    for (const v1::Event& event : client_.Events(job.id(), last_event_)) {
      last_event_ = event.id();
      // The outcome is printed last, below the finished bar.
      if (HasEnded(job) && event.message() == job.reason()) continue;
      line_.Print(std::format("{} {}: {}", LocalTime(event.time()).substr(11), event.kind(),
                              event.message()));
    }
  }

 private:
  const Client& client_;
  ProgressLine line_;
  TrainingProgress training_;
  int64_t last_event_ = 0;
};

}  // namespace

bool PollJob(const Client& client, int64_t id, std::optional<Seconds> timeout,
             const std::function<bool(const v1::Job&)>& visit) {
  const auto start = Clock::now();
  std::optional<Clock::time_point> last_answer;
  for (bool warned = false;; std::this_thread::sleep_for(100ms)) {
    try {
      if (visit(client.Job(id))) return true;
      last_answer = Clock::now();
      warned = false;
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kUnreachable || !last_answer ||
          Clock::now() - *last_answer > 10min)
        throw;
      if (!std::exchange(warned, true))
        std::cerr << "\nthe coordinator doesn't answer; waiting for it\n";
    }
    if (timeout && Clock::now() - start >= *timeout) return false;
  }
}

void ShowGrowing(const Client& client, int64_t id, bool follow, const std::string& format,
                 Listing listing, const std::function<void(Listing&)>& add_new) {
  if (!follow) {
    add_new(listing);
    listing.Print(format);
    return;
  }
  PollJob(client, id, std::nullopt, [&](const v1::Job& job) {
    add_new(listing);
    listing.PrintPart(format);
    return IsOver(job);
  });
}

void AwaitJob(const Client& client, int64_t id, std::optional<Seconds> timeout, bool follow) {
  v1::Job last;
  {
    Follower follower(client);
    PollJob(client, id, timeout, [&](const v1::Job& job) {
      last = job;
      if (follow) follower.Show(job);
      return IsOver(job);
    });
  }
  for (const std::string& warning : follow ? std::vector<std::string>() : OutputWarnings(last))
    std::cerr << std::format("warning: {}\n", OneLine(warning));
  std::cerr << std::format("{}job {} {}{}: {}\n", IsOver(last) ? "" : "timed out; ", id,
                           HasEnded(last) ? "" : "is ", v1::JobState_Name(last.state()),
                           OneLine(last.reason()));
  if (!HasEnded(last)) throw CLI::RuntimeError(kTimedOut);
  if (last.state() != v1::SUCCEEDED)
    throw CLI::RuntimeError(last.state() == v1::FAILED ? kJobFailed : kJobCancelled);
}

void AwaitJobs(const Client& client, const std::vector<int64_t>& ids, bool follow) {
  int first_failure = 0;
  for (const int64_t id : ids) {
    try {
      AwaitJob(client, id, std::nullopt, follow);
    } catch (const CLI::RuntimeError& outcome) {
      if (first_failure == 0) first_failure = outcome.get_exit_code();
    }
  }
  if (first_failure != 0) throw CLI::RuntimeError(first_failure);
}

}  // namespace muster
