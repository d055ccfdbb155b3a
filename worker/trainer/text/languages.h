#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "worker/trainer/text/vocabulary.h"

namespace muster {

// The languages that a tokenizer has tags for. Safe to share between threads.
class Languages {
 public:
  explicit Languages(const PieceVocabulary& vocabulary);

  const TagStyle& style() const { return style_; }
  // By the language's code.
  const std::map<std::string, int32_t>& ids() const { return ids_; }
  // False if the model wasn't pretrained with tags, so that it can learn any.
  bool IsClosed() const { return closed_; }
  std::string TagOf(const std::string& code) const { return style_.open + code + style_.close; }
  // Undoes TagOf, if the text is a tag.
  std::string CodeOf(std::string_view text) const;

  // The model's code for a language, however that is named. If there is none, a closed set throws
  // kInvalid with the nearest ones and `key`, and any other gives the name back.
  std::string Find(const std::string& given, std::string_view key) const;
  bool Knows(const std::string& given) const { return Fitting(CodeOf(given)).size() == 1; }

 private:
  std::vector<std::string> Fitting(const std::string& name) const;

  TagStyle style_;
  std::map<std::string, int32_t> ids_;
  std::vector<std::string> codes_;
  bool closed_ = false;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::vector<std::string>> found_;  // It needs the mutex.
};

// How a decoder begins its output, where the target's language decides that.
struct Opening {
  std::optional<int32_t> start;   // Its first input, in place of the model's usual one.
  std::optional<int32_t> forced;  // Its first output.
};
// From an example's target, with its tag.
Opening OpeningOf(const TagStyle& style, std::span<const int32_t> target);

}  // namespace muster
