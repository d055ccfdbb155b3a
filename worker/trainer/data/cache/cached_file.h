// A cached file is a run of examples' bodies, then a record for each. A body is the source's
// tokens, the target's, a Signature if the cached file has them, both texts, and then any notes, as
// a JSON object that ends in a zero byte. Cached files are only a cache: changing any of this means
// raising kCacheVersion, and needs no migration.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

inline constexpr int kCacheVersion = 4;

struct ExampleRecord {
  enum Flag : uint32_t {
    kSourceCut = 1 << 0,
    kTargetCut = 1 << 1,
    kLostTurns = 1 << 2,
    kLostLineBreaks = 1 << 3,
    kLostMarks = 1 << 4,
    kComposed = 1 << 5,    // It has an accented letter as one character.
    kDecomposed = 1 << 6,  // It has one in parts.
    kEmptySide = 1 << 7,
    kSigned = 1 << 8,
    kDocument = 1 << 9,    // A piece of one.
    kContinued = 1 << 10,  // Not its first piece.
    kChoices = 1 << 11,
    kLongerPrompt = 1 << 12,  // To ask for its reply takes more than its source.
    kLostTools = 1 << 13,
    kConversation = 1 << 14,  // Its turns have roles.
    kNotes = 1 << 15,
    kUnknownOutput = 1 << 16,  // Its target has an unknown token.
    kUnreachable = 1 << 17,    // The tokenizer normalises its target into other characters.
    kOwnSpecials = 1 << 18,    // Its text has special tokens.
    kGrouped = 1 << 19,        // Its row names its group.
    kBlank = 1 << 20,          // Its input is a blank line.
    kOtherReferences = 1 << 21,
  };

  uint64_t offset = 0;  // Of its body.
  uint64_t hash = 0;    // Of its whole text, whatever the spacing and Unicode form.
  uint64_t group = 0;
  // Of each side's sentence, without what asks for it. 0 if the side is none.
  uint64_t source_hash = 0;
  uint64_t target_hash = 0;
  int64_t line = 0;
  uint32_t flags = 0;
  uint32_t prefix_bytes = 0;  // Of a plain input's source.
  uint32_t source_bytes = 0;
  uint32_t target_bytes = 0;
  // Before any cut. In tokens, or with no tokenizer in characters.
  uint32_t source_length = 0;
  uint32_t target_length = 0;
  uint16_t source_tokens = 0;
  uint16_t target_tokens = 0;
  uint16_t unknown_tokens = 0;
  uint16_t language = 0;  // Places in CachedSource::labels.
  uint16_t task = 0;
  uint16_t direction = 0;
  int32_t largest_token = 0;

  bool Is(uint32_t flag) const { return (flags & flag) != 0; }
};
static_assert(sizeof(ExampleRecord) == 88, "padding would make a shard's hash vary");

// A multiple-choice question's choices.
struct Question {
  std::vector<std::string> texts;
  std::vector<std::vector<int32_t>> tokens;  // With no end token.
  size_t answer = 0;
};

// All that one data source became.
struct CachedSource {
  struct File {
    v1::Blob blob;
    int64_t examples = 0;
  };
  std::vector<File> files;
  std::vector<std::string> labels;
  ReadReport report;
};

}  // namespace muster
