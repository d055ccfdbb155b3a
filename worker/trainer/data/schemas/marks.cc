#include "worker/trainer/data/schemas/marks.h"

#include <algorithm>
#include <set>

#include "common/base/text.h"

namespace muster {
namespace {

// A table has only text, so "False" and "0.0" count too.
std::optional<bool> TruthOf(const Json& value, bool with_numbers) {
  static const std::set<std::string> kYes = {"true", "yes", "good", "desirable", "chosen"};
  static const std::set<std::string> kNo = {"false", "no", "bad", "undesirable", "rejected"};
  if (value.is_structured() ||
      (value.is_string() && value.get_ref<const std::string&>().size() > 20))
    return std::nullopt;
  const std::string word = Lower(Trim(value.is_string() ? value.get<std::string>() : value.dump()));
  if (kYes.contains(word) || (with_numbers && (word == "1" || word == "1.0"))) return true;
  if (kNo.contains(word) || (with_numbers && (word == "0" || word == "0.0" || word == "-1")))
    return false;
  return std::nullopt;
}

}  // namespace

std::optional<bool> MarkAllows(std::string_view key, const Json& value, bool numbers_judge) {
  static const std::set<std::string> kWanted = {
      "weight",       "loss_weight", "loss_mask", "loss",      "do_loss",   "compute_loss",
      "has_loss",     "train",       "training",  "trainable", "train_on",  "do_train",
      "should_train", "kto_tag",     "good",      "is_good",   "desirable", "is_chosen",
      "is_desirable", "is_correct",  "thumbs_up"};
  static const std::set<std::string> kUnwanted = {
      "mask", "masked", "no_loss", "bad", "is_bad", "rejected", "is_rejected", "undesirable"};
  if (key.size() > 12) return std::nullopt;
  std::string name = Lower(key);
  std::ranges::replace(name, ' ', '_');
  if (name == "label") return TruthOf(value, numbers_judge);
  if (kWanted.contains(name)) return TruthOf(value, /*with_numbers=*/true);
  const std::optional<bool> truth = kUnwanted.contains(name) ? TruthOf(value, true) : std::nullopt;
  return truth ? std::optional(!*truth) : std::nullopt;
}

}  // namespace muster
