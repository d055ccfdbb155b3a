#include "worker/trainer/data/account.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/job/data_card.h"
#include "worker/trainer/data/schemas/marks.h"

namespace muster {
namespace {

std::string ListOf(const std::set<std::string>& names) {
  return SomeOf({names.begin(), names.end()});
}

// "a.csv", or "a.csv and 2 more files".
std::string FilesNamed(const std::vector<std::string>& files) {
  return files.size() == 1
             ? files[0]
             : std::format("{} and {}", files[0], Count(std::ssize(files) - 1, "more file"));
}

// Keeps the order in which its keys came.
template <typename Value>
Value& EntryOf(std::vector<std::pair<std::string, Value>>& entries, const std::string& key) {
  const auto found = std::ranges::find(entries, key, &std::pair<std::string, Value>::first);
  return found != entries.end() ? found->second : entries.emplace_back(key, Value()).second;
}

std::string HowItIsRead(const PlacedSource& placed, const ReadReport& report) {
  std::string text = report.form.description;
  if (!report.meaning.empty()) text += ": " + report.meaning;
  if (placed.use.reverse) text += ", reversed";
  if (placed.source.targets.size() > 1)
    text += std::format(", with {} references", placed.source.targets.size());
  if (placed.corpus->weight != 1) text += std::format(", at a weight of {}", placed.corpus->weight);
  for (const std::string& prefix : report.prefixes) {
    if (!prefix.empty()) text += std::format(", with {} before each input", Json(prefix).dump());
  }
  return text;
}

void WarnOfUnused(std::span<const PlacedSource> sources, std::span<const ReadReport> reports,
                  std::vector<std::string>& warnings) {
  std::vector<std::pair<std::string, std::vector<std::string>>> columns;
  std::set<std::string> fields;
  std::map<std::string, int64_t> left_out;
  for (size_t i = 0; i < sources.size(); ++i) {
    const ReadReport& report = reports[i];
    if (!report.unused.empty() && columns.size() < 20)
      EntryOf(columns, ListOf(report.unused)).push_back(sources[i].source.file.name);
    fields.insert(report.turn_fields.begin(), report.turn_fields.end());
    for (const auto& [reason, count] : report.left_out) left_out[reason] += count;
    if (warnings.size() < 20)
      warnings.insert(warnings.end(), report.form.warnings.begin(), report.form.warnings.end());
  }
  for (const auto& [names, files] : columns) {
    warnings.push_back(std::format(
        "of {}, the model sees none of these: {}. To use a column, name it in data.source or "
        "data.target; to leave these out with no warning, list them in data.ignore",
        FilesNamed(files), names));
  }
  if (!fields.empty()) {
    warnings.push_back(std::format(
        "turns have fields that only a chat template which reads them can use: {}. Choose a model "
        "with such a template, or list them in data.ignore",
        ListOf(fields)));
  }
  for (const auto& [reason, count] : left_out) {
    warnings.push_back(std::format(
        "left out {} {}{}", Count(count, "row"), reason,
        reason == kMarkedAsBad ? "; if that column means something else, list it in data.ignore"
                               : ""));
  }
}

void WarnOfDirections(std::span<const PlacedSource> sources, std::span<const ReadReport> reports,
                      std::vector<std::string>& warnings) {
  std::set<std::string> trained;
  std::set<std::string> untrained;
  std::map<std::string, std::set<std::string>> targets_by_prefix;
  for (size_t i = 0; i < sources.size(); ++i) {
    for (const std::string& direction : reports[i].directions) {
      if (sources[i].part == Part::kTrain) trained.insert(direction);
      if (!trained.empty() && !trained.contains(direction)) untrained.insert(direction);
      const std::string& prefix = sources[i].data->prefix;
      // A model that has tags has been told all the same.
      if (!prefix.empty() && prefix.find('{') == prefix.npos && reports[i].target_languages.empty())
        targets_by_prefix[prefix].insert(LanguagePair::Named(direction).to);
    }
  }
  if (!untrained.empty()) {
    warnings.push_back(std::format(
        "the held-out data has directions that training lacks: {}, where training has {}; if that "
        "isn't meant, swap its two sides",
        ListOf(untrained), ListOf(trained)));
  }
  for (const auto& [prefix, targets] : targets_by_prefix) {
    if (targets.size() > 1) {
      warnings.push_back(std::format(
          "the prefix {} is the same whether the output is in {}; put {{language}} in it",
          Json(prefix).dump(), Join(std::vector(targets.begin(), targets.end()), " or ")));
    }
  }
}

}  // namespace

std::string DescribeReading(std::span<const PlacedSource> sources,
                            std::span<const ReadReport> reports) {
  struct Group {
    std::vector<std::string> files;
    std::set<std::string> directions;
  };
  std::vector<std::pair<std::string, std::vector<std::string>>> subjects;
  for (const Part part : kParts) {
    std::vector<std::pair<std::string, Group>> groups;
    for (size_t i = 0; i < sources.size() && groups.size() < 12; ++i) {
      if (sources[i].part != part || reports[i].schema.empty()) continue;
      Group& group = EntryOf(groups, HowItIsRead(sources[i], reports[i]));
      if (group.files.empty() || group.files.back() != sources[i].source.file.name)
        group.files.push_back(sources[i].source.file.name);
      group.directions.insert(reports[i].directions.begin(), reports[i].directions.end());
    }
    for (const auto& [how, group] : groups) {
      EntryOf(
          subjects,
          how + (group.directions.empty() ? "" : std::format(" ({})", ListOf(group.directions))))
          .push_back(groups.size() == 1
                         ? "data." + NameOf(part)
                         : std::format("{} in data.{}", FilesNamed(group.files), NameOf(part)));
    }
  }
  std::vector<std::string> clauses;
  clauses.reserve(subjects.size());
  for (const auto& [how, names] : subjects)
    clauses.push_back(std::format("{} {} read as {}", Join(names, " and "),
                                  names.size() == 1 ? "is" : "are", how));
  return Printable(Join(clauses, "; "));
}

std::vector<std::string> WarnOfReading(std::span<const PlacedSource> sources,
                                       std::span<const ReadReport> reports) {
  std::vector<std::string> warnings;
  WarnOfUnused(sources, reports, warnings);
  WarnOfDirections(sources, reports, warnings);
  for (size_t i = 0; i < sources.size(); ++i) {
    if (reports[i].schema != "preference") continue;
    warnings.push_back(std::format("{} is {}; the rejected replies are left out",
                                   sources[i].source.file.name, reports[i].meaning));
    break;
  }
  return warnings;
}

}  // namespace muster
