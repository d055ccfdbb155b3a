// Conversations as chat APIs and ShareGPT write them. Errors are kInvalid, with no location.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

inline constexpr size_t kMaxTurns = 2000;

bool IsMessageList(const Json& value);
// Takes a list of messages, or an object of parallel lists. Turns with no text are left out.
// It fills in only the turns, and what is unused.
Dialogue ParseMessages(const Json& messages, int64_t rules);
// A table gives every object the keys that any has, with null for those that it lacked.
Json WithoutNulls(Json value);
// A turn on each line; a lone turn needs no label.
std::string Transcript(std::span<const Utterance> turns);

}  // namespace muster
