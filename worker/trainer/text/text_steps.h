// What happens to a text before it is split into pieces: the normalizer and the pre_tokenizer of
// tokenizer.json. A step that Muster doesn't have is refused by its name.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "common/base/json.h"

namespace muster {

// What comes before a stretch of text.
enum class After : uint8_t { kNothing, kAddedToken, kText };

// Safe to share between threads.
class TextSteps {
 public:
  using Words = std::vector<std::string>;

  TextSteps(const nlohmann::json& normalizer, const nlohmann::json& pre_tokenizer);

  std::string Normalize(std::string text, After after) const;
  // Of normalised text. No word is empty.
  Words Split(std::string text, After after) const;

  // Words are spelled in GPT-2's alphabet of bytes.
  bool byte_level() const { return byte_level_; }
  // The first step drops all white space, so a text's tokens are those of its words.
  bool splits_at_spaces() const { return splits_at_spaces_; }

 private:
  using Normalizer = std::function<std::string(std::string, After)>;
  // Adds the parts of a word.
  using Splitter = std::function<void(std::string, After, Words&)>;

  void AddNormalizer(const nlohmann::json& step);
  void AddSplitter(const nlohmann::json& step);

  std::vector<Normalizer> normalizers_;
  std::vector<Splitter> splitters_;
  bool byte_level_ = false;
  bool splits_at_spaces_ = false;
};

}  // namespace muster
