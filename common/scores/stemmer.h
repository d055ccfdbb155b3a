#pragma once

#include <string>

namespace muster {

// Porter's stem (1980) of a lower-case ASCII word, with NLTK's departures from it, as rouge-score
// takes it. Words of up to three letters stay as they are.
std::string PorterStem(std::string word);

}  // namespace muster
