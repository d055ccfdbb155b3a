#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "worker/trainer/scores/metrics.h"

namespace muster {

// A test set's examples by language and task, for scores of any kind.
class ScoreGroups {
 public:
  // The metrics' values on these examples, which may repeat.
  using Values = std::function<std::vector<double>(std::span<const size_t> examples)>;

  // An empty language or task is none.
  void Add(const std::string& language, const std::string& task);
  // scores.json, as docs/scores.md describes it.
  Json ToJson(std::span<const std::string_view> metrics, const Values& values,
              const Json& signatures) const;

 private:
  using Groups = std::map<std::string, std::vector<size_t>>;

  std::vector<size_t> all_;
  Groups languages_;
  Groups tasks_;
};

// Scores texts against references.
class Scorer {
 public:
  explicit Scorer(bool to_nfc) : to_nfc_(to_nfc) {}

  void Add(std::string hypothesis, std::vector<std::string> references,
           const std::string& language = "", const std::string& task = "");
  Json ToJson() const;

 private:
  Json Signatures() const;

  bool to_nfc_;
  size_t references_ = 1;
  std::vector<Tally> tallies_;
  ScoreGroups groups_;
};

// Scores questions by whether the right choice has the lowest loss, whole and for each character.
class ChoiceScorer {
 public:
  // Returns the place of the choice with the lowest whole loss.
  size_t Add(std::span<const std::string> choices, std::span<const double> losses, size_t answer,
             const std::string& language, const std::string& task);
  Json ToJson() const;

 private:
  std::vector<std::array<bool, 2>> right_;
  ScoreGroups groups_;
};

}  // namespace muster
