#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace muster {

using Seconds = std::chrono::duration<double>;

// Each parser returns nothing unless the whole text is a finite value of its kind.
std::optional<double> ParseNumber(std::string_view text);     // 3e-4
std::optional<int64_t> ParseCount(std::string_view text);     // 200, 10_000, 1e6, 10M, 1.5k
std::optional<Seconds> ParseDuration(std::string_view text);  // 90s, 5m, 1h30m, 2 minutes
std::optional<uint64_t> ParseBytes(std::string_view text);    // 500MB, 20GiB
std::optional<double> ParseLinkRate(std::string_view text);   // 10Gbit, 100MB/s; in bytes a second
std::optional<double> ParseSpeed(std::string_view text);      // 5TFLOPS

std::optional<std::chrono::year_month_day> ParseDate(std::string_view text);  // 2024-07-26

// How often something happens during training.
struct Interval {
  enum class Unit { kSeconds, kSteps, kTokens, kEpochs };
  Unit unit = Unit::kSeconds;
  double amount = 0;
};
std::optional<Interval> ParseInterval(std::string_view text);  // 5m, 200 steps, 1 epoch

std::string FormatDuration(Seconds duration);       // 0.4s, 12s, 3m05s, 2h10m
std::string FormatBytes(uint64_t bytes);            // 308 MB
std::string FormatLinkRate(double bytes_a_second);  // 9.41 Gbit/s

int64_t UnixMilliseconds();

struct StepRange {
  int64_t first = 0;
  int64_t last = 0;
};
// "10-12" or "10". Steps count from 1.
std::optional<StepRange> ParseStepRange(std::string_view text);

}  // namespace muster
