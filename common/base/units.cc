#include "common/base/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <format>
#include <initializer_list>
#include <sstream>
#include <utility>

#include "common/base/text.h"

namespace muster {
namespace {

using Units = std::initializer_list<std::pair<std::string_view, double>>;

// Takes a number and its unit off the front of `text`.
std::optional<double> TakeQuantity(std::string_view& text, Units units) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) return std::nullopt;
  text = Trim(text.substr(end - text.data()));
  const size_t length = std::min(text.find_first_of("0123456789 "), text.size());
  const std::string unit = Lower(text.substr(0, length));
  text = Trim(text.substr(length));
  for (const auto& [name, scale] : units) {
    if (name == unit && std::isfinite(number * scale)) return number * scale;
  }
  return std::nullopt;
}

std::optional<double> ParseQuantity(std::string_view text, Units units) {
  text = Trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto value = TakeQuantity(text, units);
  return text.empty() ? value : std::nullopt;
}

}  // namespace

std::optional<double> ParseNumber(std::string_view text) { return ParseQuantity(text, {{"", 1}}); }

std::optional<int64_t> ParseCount(std::string_view text) {
  std::string digits(Trim(text));
  std::erase(digits, '_');
  // Plain integers first, because a double can't hold every seed.
  int64_t exact = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), exact);
  if (error == std::errc() && end == digits.data() + digits.size()) return exact;
  const auto value =
      ParseQuantity(digits, {{"", 1}, {"k", 1e3}, {"m", 1e6}, {"b", 1e9}, {"g", 1e9}});
  if (!value || std::abs(*value) > 9e15) return std::nullopt;
  if (std::abs(*value - std::round(*value)) > 1e-14 * std::abs(*value)) return std::nullopt;
  return std::llround(*value);
}

std::optional<Seconds> ParseDuration(std::string_view text) {
  text = Trim(text);
  double total = 0;
  do {
    const auto part = TakeQuantity(text, {{"ms", 1e-3},
                                          {"s", 1},
                                          {"sec", 1},
                                          {"second", 1},
                                          {"seconds", 1},
                                          {"m", 60},
                                          {"min", 60},
                                          {"minute", 60},
                                          {"minutes", 60},
                                          {"h", 3600},
                                          {"hour", 3600},
                                          {"hours", 3600},
                                          {"d", 86400},
                                          {"day", 86400},
                                          {"days", 86400}});
    if (!part || *part < 0) return std::nullopt;
    total += *part;
  } while (!text.empty());
  // Longer ones would overflow a clock's nanoseconds.
  return total <= 1e9 ? std::optional(Seconds(total)) : std::nullopt;
}

std::optional<uint64_t> ParseBytes(std::string_view text) {
  const auto value = ParseQuantity(text, {{"", 1},
                                          {"b", 1},
                                          {"kb", 1e3},
                                          {"mb", 1e6},
                                          {"gb", 1e9},
                                          {"tb", 1e12},
                                          {"kib", 0x1p10},
                                          {"mib", 0x1p20},
                                          {"gib", 0x1p30},
                                          {"tib", 0x1p40}});
  if (!value || *value < 0 || *value > 1e18) return std::nullopt;
  return static_cast<uint64_t>(*value);
}

std::optional<double> ParseLinkRate(std::string_view text) {
  text = Trim(text);
  if (text.ends_with("/s")) text.remove_suffix(2);
  // Gb is bits and GB is bytes.
  if (text.ends_with('B')) return ParseQuantity(text, {{"kb", 1e3}, {"mb", 1e6}, {"gb", 1e9}});
  std::string lower = Lower(text);
  for (const std::string_view unit : {"bits", "bit", "bps", "be", "b"}) {
    if (!lower.ends_with(unit)) continue;
    lower.resize(lower.size() - unit.size());
    break;
  }
  return ParseQuantity(lower, {{"k", 1e3 / 8}, {"m", 1e6 / 8}, {"g", 1e9 / 8}});
}

std::optional<double> ParseSpeed(std::string_view text) {
  return ParseQuantity(text,
                       {{"gflops", 1e9}, {"gflop/s", 1e9}, {"tflops", 1e12}, {"tflop/s", 1e12}});
}

std::optional<std::chrono::year_month_day> ParseDate(std::string_view text) {
  std::istringstream stream{std::string(text)};
  std::chrono::year_month_day day{};
  stream >> std::chrono::parse("%F", day);
  return stream && stream.peek() == EOF ? std::optional(day) : std::nullopt;
}

std::optional<Interval> ParseInterval(std::string_view text) {
  const std::string lower = Lower(Trim(text));
  std::string_view singular = lower;
  if (singular.ends_with('s')) singular.remove_suffix(1);
  if (singular.ends_with("epoch")) {
    singular.remove_suffix(5);
    const auto epochs = singular.empty() ? 1 : ParseNumber(Trim(singular));
    if (!epochs || *epochs <= 0 || *epochs > 1e6) return std::nullopt;
    return Interval{Interval::Unit::kEpochs, *epochs};
  }
  for (const auto& [word, unit] : {std::pair{std::string_view("step"), Interval::Unit::kSteps},
                                   std::pair{std::string_view("token"), Interval::Unit::kTokens}}) {
    if (!singular.ends_with(word)) continue;
    const auto count = ParseCount(singular.substr(0, singular.size() - word.size()));
    if (!count || *count < 1 || *count > int64_t{1} << 53) return std::nullopt;
    return Interval{unit, static_cast<double>(*count)};
  }
  const auto duration = ParseDuration(text);
  if (!duration || duration->count() <= 0) return std::nullopt;
  return Interval{Interval::Unit::kSeconds, duration->count()};
}

std::string FormatDuration(Seconds duration) {
  if (duration.count() < 9.95) return std::format("{:.1f}s", duration.count());
  const int64_t seconds = std::llround(duration.count());
  if (seconds < 60) return std::format("{}s", seconds);
  if (seconds < 3600) return std::format("{}m{:02}s", seconds / 60, seconds % 60);
  return std::format("{}h{:02}m", seconds / 3600, seconds / 60 % 60);
}

std::string FormatBytes(uint64_t bytes) {
  constexpr std::array kNames = {"B", "kB", "MB", "GB", "TB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < kNames.size(); ++unit) value /= 1000;
  return std::format("{:.{}f} {}", value, unit > 0 && value < 10 ? 1 : 0, kNames.at(unit));
}

std::string FormatLinkRate(double bytes_a_second) {
  return std::format("{:.3g} Gbit/s", bytes_a_second * 8e-9);
}

int64_t UnixMilliseconds() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
}

std::optional<StepRange> ParseStepRange(std::string_view text) {
  const size_t dash = text.find('-');
  const auto first = ParseCount(Trim(text.substr(0, dash)));
  const auto last = dash == text.npos ? first : ParseCount(Trim(text.substr(dash + 1)));
  if (!first || !last || *first < 1 || *last < *first) return std::nullopt;
  return StepRange{*first, *last};
}

}  // namespace muster
