// The `configs` in a data set's card, which say which of its files make up which split.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

// Which of a data set's files are wanted.
struct WantedSplit {
  std::string split;   // "train", "validation" or "test" also stand for their usual other names.
  std::string config;  // Empty for the default one.
};

class DataCard {
 public:
  // `where` names the data set in errors, which are kInvalid.
  DataCard(const std::string& readme, std::string where);

  bool empty() const { return configs_.empty(); }
  // Those of `files` that `datasets` would read. Nothing if the config leaves that to their names;
  // `folder` is then the one to look in.
  std::optional<std::vector<std::string>> Choose(std::span<const std::string> files,
                                                 const WantedSplit& wanted,
                                                 std::string& folder) const;
  // Whether it lists the file under other splits, and never under this one.
  bool KeepsOutOf(const std::string& split, const std::string& file) const;

 private:
  struct Files {
    std::string split;
    std::vector<std::string> patterns;
  };
  struct Config {
    std::string name;
    bool is_default = false;
    std::string folder;
    std::vector<Files> splits;
  };

  const Config& Find(const std::string& name) const;

  std::string where_;
  std::vector<Config> configs_;
};

// As `datasets` matches: only a whole part of ** crosses folders, and it may stand for none.
bool MatchesGlob(const std::string& pattern, const std::string& path);
// The part that some word of a path or of a split's name stands for. Empty if none does.
std::string SplitIn(const std::string& path);
// The first dozen, for an error.
std::string SomeOf(std::vector<std::string> names);

}  // namespace muster
