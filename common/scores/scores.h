#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/scores/metrics.h"

namespace muster {

// What an example's scores are grouped by. An empty one is none.
struct ScoreLabels {
  std::string language, task, direction, test_set;
};

// A test set's scores, of any kind. Examples are numbered in the order added.
class Scorer {
 public:
  virtual ~Scorer() = default;

  virtual std::span<const char* const> Metrics() const = 0;
  // In the order of Metrics, on these examples, which may repeat.
  virtual std::vector<double> ValuesOn(std::span<const size_t> examples) const = 0;

  // On all of them. The metric must be one of Metrics.
  double ValueOf(std::string_view metric) const;
  double ValueOf(std::string_view metric, std::span<const size_t> examples) const;
  const std::vector<ScoreLabels>& labels() const { return labels_; }
  // scores.json, as docs/scores.md describes it.
  Json ToJson() const;

 protected:
  virtual Json Signatures() const { return Json::object(); }
  void Label(const ScoreLabels& labels) { labels_.push_back(labels); }

 private:
  std::vector<ScoreLabels> labels_;
};

// Scores texts against references.
class TextScorer final : public Scorer {
 public:
  TextScorer(ScoredForm form, PieceSplitter pieces) : form_(form), pieces_(std::move(pieces)) {}

  void Add(std::string hypothesis, std::vector<std::string> references, const ScoreLabels& labels);
  std::span<const char* const> Metrics() const override;
  std::vector<double> ValuesOn(std::span<const size_t> examples) const override;

 private:
  Json Signatures() const override;

  ScoredForm form_;
  PieceSplitter pieces_;
  std::string references_;  // How many each example has, or "var".
  std::vector<Tally> tallies_;
};

// Scores questions by whether the right choice has the lowest loss, whole and for each character.
class ChoiceScorer final : public Scorer {
 public:
  // Returns the place of the choice with the lowest whole loss.
  size_t Add(std::span<const std::string> choices, std::span<const double> losses, size_t answer,
             const ScoreLabels& labels);
  std::span<const char* const> Metrics() const override { return kChoiceMetricNames; }
  std::vector<double> ValuesOn(std::span<const size_t> examples) const override;

 private:
  std::vector<std::array<bool, 2>> right_;
};

}  // namespace muster
