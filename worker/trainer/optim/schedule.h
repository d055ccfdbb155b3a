#pragma once

#include <cstdint>

#include "common/job/choices.h"

namespace muster {

// The learning-rate schedules of Transformers' get_scheduler.
struct Schedule {
  ScheduleKind kind{};
  double peak = 0;
  int64_t warmup_steps = 0;
  int64_t total_steps = 0;
  double floor = 0;  // The share of the peak that a linear or cosine schedule falls to.

  // Steps count from 1. With a warm-up, the first step's rate is zero.
  double RateAt(int64_t step) const;
};

}  // namespace muster
