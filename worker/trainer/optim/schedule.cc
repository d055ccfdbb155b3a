#include "worker/trainer/optim/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace muster {

double Schedule::RateAt(int64_t step) const {
  const auto done = static_cast<double>(step - 1);
  const auto warmup = static_cast<double>(warmup_steps);
  if (done < warmup) return peak * done / warmup;
  const double progress =
      (done - warmup) / std::max(1.0, static_cast<double>(total_steps) - warmup);
  const auto with_left = [&](double share) { return peak * (floor + (1 - floor) * share); };
  if (kind == ScheduleKind::kLinear) return with_left(1 - progress);
  if (kind == ScheduleKind::kCosine)
    return with_left((1 + std::cos(std::numbers::pi * progress)) / 2);
  if (kind == ScheduleKind::kInverseSqrt) {
    const double timescale = warmup_steps > 0 ? warmup : 10'000;
    return peak / std::sqrt((done - warmup + timescale) / timescale);
  }
  return peak;
}

}  // namespace muster
