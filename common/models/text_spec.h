#pragma once

#include <cstdint>

namespace muster {

// How a model expects text to become tokens.
struct TextSpec {
  enum class Framing : uint8_t {
    kEndEach,  // The input and the output each end with the end token.
    kPrompt    // The input is a prompt, after any begin token, and the output continues it.
  };
  enum class Documents : uint8_t { kHiddenSpans, kNextToken };

  Framing framing = Framing::kEndEach;
  Documents documents = Documents::kHiddenSpans;  // What it learns from plain text.

  bool Prompts() const { return framing == Framing::kPrompt; }
  bool PredictsDocuments() const { return documents == Documents::kNextToken; }
};

}  // namespace muster
