#include "worker/trainer/loop/profile.h"

#include <cmath>
#include <format>

#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

double Microseconds(auto duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

}  // namespace

StepProfile::StepProfile(Rank& rank) : rank_(rank) {
  const std::optional<StepRange>& steps = rank.job().settings.profiled_steps;
  if (const int64_t step = rank.state().loop().step() + 1;
      steps && steps->first <= step && step <= steps->last)
    trace_.emplace([device = rank.device()] { Settle(device); });
}

void StepProfile::Gather() {
  if (!trace_) return;
  Group& group = rank_.world();
  const std::vector<Trace::Span> spans = trace_->spans();
  trace_.reset();
  // Machines' clocks differ. Ranks leave a collective together, so all take rank 0's time for that.
  group.Confirm();
  const auto together = Trace::Clock::now();
  const double time =
      group.AllGather({Microseconds(std::chrono::system_clock::now().time_since_epoch())})[0][0];
  std::string events =
      std::format(R"({{"ph":"M","name":"process_name","pid":{},"args":{{"name":"rank {}"}}}},)",
                  group.rank() + 1, group.rank());
  for (const Trace::Span& span : spans) {
    // Whole numbers, so that rounding can't push a span out of the one around it.
    const int64_t start = std::llround(Microseconds(span.start - together));
    events += std::format(
        R"({{"ph":"X","name":"{}","pid":{},"tid":{},"ts":{},"dur":{},"args":{{"step":{}}}}},)",
        span.name, group.rank() + 1, group.rank() + 1, std::llround(time) + start,
        std::llround(Microseconds(span.end - together)) - start, rank_.state().loop().step());
  }
  for (const std::string& of_rank : group.AllGatherBytes(events))
    rank_.state().CommitTrace(of_rank);
}

std::string TraceFile(const Findings& findings) {
  const std::string_view events = findings.trace;
  return std::format("{{\"traceEvents\":[{}]}}\n", events.substr(0, events.size() - 1));
}

}  // namespace muster
