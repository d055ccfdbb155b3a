#pragma once

#include <vector>

#include "worker/trainer/data/schemas/dialogue.h"

namespace muster {

// A source, with how the job uses it. It points into the job's settings.
struct PlacedSource {
  DataSource source;
  Part part{};
  const Corpus* corpus = nullptr;
  const ReadingSettings* data = nullptr;  // The corpus's own, or the job's.
  RowUse use;
};

// In the order of the parts, and of their corpora. It reads each file, for its hash.
std::vector<PlacedSource> SourcesOf(const DataSettings& data,
                                    const ByPart<std::vector<NamedPath>>& files, const RowUse& use);

// What the names of two aligned files say of their languages: deu, for news.deu.txt beside
// news.eng.txt. If no word is a language's, it is all that sets the first apart.
std::string LanguageInName(const std::string& name, const std::string& other);

}  // namespace muster
