// Why a command ended, from the last lines that it printed.
#pragma once

#include <deque>
#include <string>

#include "proto/worker.pb.h"

namespace muster {

// Whether they only say that a peer has gone, whose own error is then the one that matters.
bool BlamesPeer(const std::deque<std::string>& lines);
// Adds them to the message of a program that exited with an error, and gives it a signature.
void AddLastWords(const std::deque<std::string>& lines, v1::Failure& failure);

}  // namespace muster
