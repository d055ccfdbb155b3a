#include <algorithm>
#include <fstream>
#include <mutex>

#include "common/base/text.h"
#include "common/base/units.h"
#include "common/records/records.h"
#include "common/report/charts.h"
#include "common/scores/metrics.h"
#include "coordinator/server/web/pages.h"

namespace muster {
namespace {

constexpr int64_t kRowsOnPage = 10;
constexpr size_t kMostRanked = 20'000;
constexpr size_t kShownBytes = 2000;

struct Ranked {
  std::optional<double> score;  // From 0 to 100; absent if there is no reference.
  double log_probability = 0;
  std::streamoff offset = 0;
};

std::string TextAt(const Json& row, const char* key) {
  return row.contains(key) && row[key].is_string() ? row[key].get<std::string>() : "";
}

std::optional<double> ScoreOfRow(const Json& row) {
  if (!row.contains("reference")) return std::nullopt;
  const std::string prediction = TextAt(row, "prediction");
  if (row.contains("choices")) return prediction == TextAt(row, "reference") ? 100 : 0;
  const auto chrf =
      std::ranges::find(kTextMetricNames, std::string_view("chrf")) - kTextMetricNames.begin();
  return Tally(prediction, row.value("references", std::vector{TextAt(row, "reference")}), {})
      .Values()
      .at(chrf);
}

std::vector<Ranked> RankRows(const fs::path& path) {
  std::vector<Ranked> rows;
  std::ifstream file(path);
  std::streamoff offset = 0;
  for (std::string line; rows.size() < kMostRanked && std::getline(file, line);
       offset += std::ssize(line) + 1) {
    const Json row = ParseJson(line, kPredictionsFile);
    if (!row.contains("prediction")) break;  // Documents have only a loss.
    const Json likelihood = row.value("log_probability", Json());
    rows.push_back(
        {ScoreOfRow(row), likelihood.is_number() ? likelihood.get<double>() : 0, offset});
  }
  std::ranges::stable_sort(
      rows, {}, [](const Ranked& row) { return std::pair(row.score, row.log_probability); });
  return rows;
}

// Scoring takes seconds, and the page asks again every two.
std::shared_ptr<const std::vector<Ranked>> RankingOf(const fs::path& path) {
  static std::mutex mutex;
  static std::map<fs::path, std::shared_ptr<const std::vector<Ranked>>> rankings;
  const std::scoped_lock lock(mutex);
  if (rankings.contains(path)) return rankings.at(path);
  if (rankings.size() >= 32) rankings.clear();
  return rankings[path] = std::make_shared<std::vector<Ranked>>(RankRows(path));
}

std::string PredictionRow(const Ranked& ranked, const Json& row) {
  const auto cell = [&](const char* key) {
    const std::string text = TextAt(row, key);
    return std::format(R"(<td class="prose" dir="auto">{}{}</td>)",
                       EscapeHtml(Printable(text.substr(0, kShownBytes))),
                       text.size() > kShownBytes ? "…" : "");
  };
  const std::string score = !ranked.score ? std::format("{:.1f}", ranked.log_probability)
                            : row.contains("choices") ? (*ranked.score > 0 ? "right" : "wrong")
                                                      : std::format("{:.1f}", *ranked.score);
  return std::format("<tr><td>{}<small>{}</small></td>{}{}{}</tr>", score,
                     EscapeHtml(TextAt(row, "language")), cell("source"), cell("prediction"),
                     cell("reference"));
}

}  // namespace

std::string Predictions(const BlobStore& blobs, const v1::Job& job, const Query& query) {
  const auto named = FindFile(job.result().outputs(), kPredictionsFile);
  if (!named || !blobs.Has(named->blob())) return "";
  const auto ranking = RankingOf(blobs.PathOf(named->blob()));
  const int64_t count = std::ssize(*ranking);
  if (count == 0) return "";
  const int64_t first =
      std::clamp<int64_t>(ParseCount(query.Get("skip")).value_or(0), 0, count - 1);
  const int64_t end = std::min(first + kRowsOnPage, count);
  std::ifstream file(blobs.PathOf(named->blob()));
  std::string rows;
  const char* measure = "chrF";
  for (const Ranked& ranked : std::span(*ranking).subspan(first, end - first)) {
    std::string line;
    std::getline(file.seekg(ranked.offset), line);
    const Json row = ParseJson(line, kPredictionsFile);
    if (!ranked.score || row.contains("choices"))
      measure = ranked.score ? "Answer" : "Log probability";
    rows += PredictionRow(ranked, row);
  }
  const auto button = [](const char* label, int64_t skip, bool enabled) {
    return std::format(R"(<button class="button" data-name="skip" value="{}"{}>{}</button>)", skip,
                       enabled ? "" : " disabled", label);
  };
  return std::format(
      R"(<h2>Predictions</h2><div class="controls">{}{}<span class="quiet">{} to {} of {}{}, the worst first.</span></div><div class="card wide"><table><tr><th>{}</th><th>Source</th><th>Prediction</th><th>Reference</th></tr>{}</table></div>)",
      button("Worse", std::max<int64_t>(first - kRowsOnPage, 0), first > 0),
      button("Better", end, end < count), first + 1, end,
      count < job.result().test().examples() ? "the first " : "", count, measure, rows);
}

}  // namespace muster
