#include "worker/launcher/metrics_file.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>

#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"

namespace muster {
namespace {

constexpr size_t kMaxMetricsLine = 4096;

int64_t WholeNumber(const Json& json, const char* key) {
  const double value = json.contains(key) && json[key].is_number() ? json[key].get<double>() : 0;
  return value >= 1 && value <= 1e9 && value == std::floor(value) ? static_cast<int64_t>(value) : 0;
}

}  // namespace

MetricsFile::MetricsFile(const fs::path& path) : file_(path, O_RDONLY | O_CREAT) {}

MetricsFile::News MetricsFile::Read(bool ended) {
  News news;
  if (file_.Size() < position_) file_.Seek(position_ = 0);  // It was opened anew, not appended to.
  std::string buffer(std::min<uint64_t>(file_.Size() - position_, 16 << 20), 0);
  for (const char letter : file_.Read(buffer)) {
    ++position_;
    if (letter == '\n') {
      Take(Trim(std::exchange(partial_, "")), news);
    } else if (partial_.size() <= kMaxMetricsLine) {
      partial_ += letter;
    }
  }
  news.more = !buffer.empty() && position_ < file_.Size();
  if (ended && !news.more) Take(Trim(std::exchange(partial_, "")), news);
  return news;
}

void StepTimer::Time(std::vector<v1::StepMetrics>& rows) {
  if (rows.empty()) return;
  const auto now = Clock::now();
  const double each =
      Seconds(now - std::exchange(last_row_, now)).count() / static_cast<double>(rows.size());
  for (v1::StepMetrics& row : rows) {
    const int64_t steps = last_step_ == 0 ? 1 : std::max<int64_t>(row.step() - last_step_, 1);
    last_step_ = row.step();
    row.set_train_seconds(each);
    if (row.step_seconds() <= 0) row.set_step_seconds(each / static_cast<double>(steps));
    if (row.reported().empty()) (*row.mutable_reported())["step_seconds"] = row.step_seconds();
    if (row.time() == 0) row.set_time(UnixMilliseconds());
  }
}

void MetricsFile::Take(std::string_view line, News& news) {
  if (line.empty()) return;
  const Json json = line.size() > kMaxMetricsLine ? Json() : Json::parse(line, nullptr, false);
  if (json.is_object())
    news.total_steps = std::max(news.total_steps, WholeNumber(json, "total_steps"));
  if (json.is_object() && json.contains("step") && json["step"] == 0)
    return;  // Loops often count from 0.
  if (!json.is_object() || WholeNumber(json, "step") == 0) {
    news.complaint =
        R"(each must be JSON of at most 4 KiB, with no NaN, such as {"step": 1, "loss": 2.5})";
    return;
  }
  v1::StepMetrics& row = news.rows.emplace_back();
  row.set_step(WholeNumber(json, "step"));
  auto& reported = *row.mutable_reported();
  for (const auto& [name, value] : json.items()) {
    const bool ours = name == "step" || name == "total_steps" || name == "time" || name == "ranks";
    if (!ours && value.is_number() && reported.size() < kMaxReportedValues)
      reported[Printable(name.substr(0, 64))] = std::clamp(value.get<double>(), -1e100, 1e100);
  }
  AddReported(row, {});
  if (reported.contains("step_seconds"))
    row.set_step_seconds(std::min(reported.at("step_seconds"), 1e9));
}

}  // namespace muster
