#include "common/job/data_card.h"

#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/file_search.h"
#include "common/job/yaml_documents.h"

namespace muster {
namespace {

constexpr size_t kMaxCardPatterns = 200'000;

// Empty if the card has none.
std::string FrontMatterOf(const std::string& readme) {
  const size_t start = readme.find("---");
  if (start == readme.npos || start > 3) return "";  // A byte order mark may come first.
  const size_t end = readme.find("\n---", start);
  return end == readme.npos ? "" : readme.substr(start + 3, end - start - 3);
}

std::string TextAt(const YAML::Node& node, const char* key) {
  return node.IsMap() && node[key] ? node[key].Scalar() : "";
}

std::vector<YAML::Node> ItemsOf(const YAML::Node& node) {
  if (!node || node.IsNull()) return {};
  return node.IsSequence() ? std::vector<YAML::Node>(node.begin(), node.end()) : std::vector{node};
}

}  // namespace

DataCard::DataCard(const std::string& readme, std::string where) : where_(std::move(where)) {
  size_t count = 0;
  const auto counted = [&](const YAML::Node& node) {
    std::vector<YAML::Node> items = ItemsOf(node);
    count += items.size();
    if (count > kMaxCardPatterns)
      FailInvalid("the card of {} lists more than {} paths; name the files with a glob", where_,
                  kMaxCardPatterns);
    return items;
  };
  try {
    const YAML::Node card = LoadFirstYamlDocument(FrontMatterOf(readme));
    if (!card.IsMap()) return;
    for (const YAML::Node& node : counted(card["configs"])) {
      if (!node.IsMap()) continue;
      Config& config =
          configs_.emplace_back(TextAt(node, "config_name"),
                                Lower(TextAt(node, "default")) == "true", TextAt(node, "data_dir"));
      if (!config.folder.empty() && !config.folder.ends_with('/')) config.folder += '/';
      for (const YAML::Node& item : counted(node["data_files"])) {
        Files& files = config.splits.emplace_back(item.IsMap() ? TextAt(item, "split") : "train");
        for (const YAML::Node& path : counted(item.IsMap() ? item["path"] : item)) {
          RequireShortGlob(path.Scalar());
          files.patterns.push_back(config.folder + path.Scalar());
        }
      }
    }
  } catch (const YAML::Exception& error) {
    FailInvalid(
        "the card of {} has a header that isn't valid YAML ({}); name the files with a glob",
        where_, Printable(error.msg));
  }
}

const DataCard::Config& DataCard::Find(const std::string& name) const {
  std::vector<std::string> names;
  for (const Config& config : configs_) {
    const bool usual = config.is_default || config.name == "default" || configs_.size() == 1;
    if (name.empty() ? usual : config.name == name) return config;
    names.push_back(config.name);
  }
  if (name.empty())
    FailInvalid("{} has several configs ({}); name one with data.config", where_, SomeOf(names));
  FailInvalid("{} has no config {}; the nearest is {}, and it has {}", where_, Quoted(name),
              Quoted(Nearest(name, names)), SomeOf(names));
}

std::optional<std::vector<std::string>> DataCard::Choose(std::span<const std::string> files,
                                                         const WantedSplit& wanted,
                                                         std::string& folder) const {
  const Config& config = Find(wanted.config);
  folder = config.folder;
  if (config.splits.empty()) return std::nullopt;
  std::vector<std::string> names;
  std::vector<std::string> alike;
  for (const Files& each : config.splits) {
    names.push_back(each.split);
    if (SplitIn(each.split) == wanted.split) alike.push_back(each.split);
  }
  const bool exact = std::ranges::count(names, wanted.split) > 0;
  if (!exact && alike.size() != 1) {
    FailInvalid("{} has no split called {}; name one of {}, as in {{path: …, split: NAME}}", where_,
                Quoted(wanted.split), SomeOf(names));
  }
  std::vector<std::string> chosen;
  for (const Files& each : config.splits) {
    if (each.split != (exact ? wanted.split : alike[0])) continue;
    for (const std::string& pattern : each.patterns) {
      const auto first = std::ssize(chosen);
      std::ranges::copy_if(files, std::back_inserter(chosen),
                           [&](const std::string& file) { return MatchesGlob(pattern, file); });
      std::sort(chosen.begin() + first, chosen.end());
    }
  }
  if (chosen.empty())
    FailInvalid("{} lacks the files that its card lists for {}; name the files with a glob", where_,
                Quoted(wanted.split));
  return chosen;
}

bool DataCard::KeepsOutOf(const std::string& split, const std::string& file) const {
  bool elsewhere = false;
  for (const Config& config : configs_) {
    for (const Files& each : config.splits) {
      const auto matches = [&](const std::string& pattern) { return MatchesGlob(pattern, file); };
      if (std::ranges::none_of(each.patterns, matches)) continue;
      if (each.split == split || SplitIn(each.split) == split) return false;
      elsewhere |= !SplitIn(each.split).empty();
    }
  }
  return elsewhere;
}

bool MatchesGlob(const std::string& pattern, const std::string& path) {
  const std::vector<std::string> parts = Split(path, "/");
  // Whether the pattern so far matches the path's first so many parts.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const std::string& piece : Split(pattern, "/")) {
    if (piece == ".") continue;
    std::vector<bool> next(reached.size());
    next[0] = reached[0] && piece == "**";
    for (size_t i = 0; i < parts.size(); ++i) {
      next[i + 1] = piece == "**"
                        ? reached[i + 1] || (next[i] && !parts[i].starts_with('.'))
                        : reached[i] && fnmatch(piece.c_str(), parts[i].c_str(), FNM_PERIOD) == 0;
    }
    reached = std::move(next);
  }
  return reached.back();
}

std::string SplitIn(const std::string& path) {
  std::string words = Lower(path);
  std::ranges::replace_if(words, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  for (const std::string& word : Split(words, " ")) {
    if (word == "train" || word == "training") return "train";
    if (word == "validation" || word == "valid" || word == "val" || word == "dev")
      return "validation";
    if (word == "test" || word == "testing" || word == "eval" || word == "evaluation" ||
        word == "devtest")
      return "test";
  }
  return "";
}

std::string SomeOf(std::vector<std::string> names) {
  if (names.size() > 12) {
    names.resize(12);
    names.emplace_back("…");
  }
  return Printable(Join(names));
}

}  // namespace muster
