#pragma once

#include <functional>
#include <string>

#include "common/os/files.h"
#include "common/scores/words.h"

namespace muster {

// A SentencePiece model, as sacreBLEU splits text by one.
struct PieceSplitter {
  std::string name;                              // For the signature.
  std::function<Words(std::string_view)> split;  // Null if there is none.
};

// Throws kInvalid.
PieceSplitter LoadPieceSplitter(const NamedPath& file);

}  // namespace muster
