#include "worker/trainer/data/sources.h"

#include <algorithm>
#include <ranges>

#include "common/base/language_codes.h"
#include "common/base/text.h"
#include "common/os/contents.h"

namespace muster {
namespace {

std::vector<std::string> WordsOfName(std::string name) {
  std::ranges::replace(name, '/', '.');
  return Split(name, ".");
}

std::vector<std::string> DistinctWords(const std::string& name, const std::string& other) {
  std::vector<std::string> words = WordsOfName(name);
  std::vector<std::string> others = WordsOfName(other);
  while (!words.empty() && !others.empty() && words.back() == others.back()) {
    words.pop_back();
    others.pop_back();
  }
  return {std::ranges::mismatch(words, others).in1, words.end()};
}

// The last that is a language, or ends with one, as train_de does. Empty if there is none.
std::string LastLanguage(const std::vector<std::string>& words) {
  for (const std::string& word : words | std::views::reverse) {
    for (size_t start = 0; start < word.size();
         start = std::min(word.find_first_of("-_", start), word.size()) + 1) {
      if (IsLanguage(word.substr(start))) return word.substr(start);
    }
  }
  return "";
}

// As in test.de.0 and test.de.1, or test.ref1 and test.ref2.
bool AreReferences(std::span<const DataSource> pairs) {
  return pairs.size() > 1 && std::ranges::all_of(pairs, [&](const DataSource& pair) {
           return IsLanguage(pair.to)
                      ? pair.to == pairs[0].to
                      : pair.to.starts_with("ref") ||
                            pair.to.find_first_not_of("0123456789") == std::string::npos;
         });
}

// `files` is one, or one and those that are aligned with it.
std::vector<DataSource> SourcesIn(std::span<const NamedPath> files, Part part, bool first_rules) {
  const NamedPath& first = files[0];
  if (files.size() == 1) {
    std::vector<std::string> words = WordsOfName(fs::path(first.name).filename());
    // Many a file is called in.txt, or my.txt.
    if (!words.empty()) words.erase(words.begin());
    return {{first, {}, LastLanguage(words)}};
  }
  std::vector<DataSource> pairs;
  for (const NamedPath& target : files.subspan(1)) {
    pairs.push_back({first,
                     {target},
                     LanguageInName(first.name, target.name),
                     first_rules ? Join(DistinctWords(target.name, first.name), ".")
                                 : LanguageInName(target.name, first.name),
                     files.size() > 2});
  }
  if (first_rules || !AreReferences(pairs)) return pairs;
  for (DataSource& pair : pairs) pair.one_of_many = false;
  if (part == Part::kTrain) return pairs;
  pairs[0].targets.assign(files.begin() + 1, files.end());
  return {pairs[0]};
}

}  // namespace

std::string LanguageInName(const std::string& name, const std::string& other) {
  const std::vector<std::string> words = DistinctWords(name, other);
  const std::string language = LastLanguage(words);
  return language.empty() ? Join(words, ".") : language;
}

std::vector<PlacedSource> SourcesOf(const DataSettings& data,
                                    const ByPart<std::vector<NamedPath>>& files,
                                    const RowUse& use) {
  std::vector<PlacedSource> sources;
  std::map<fs::path, std::string> hashes;
  const auto identify = [&](const NamedPath& file, DataSource& source) {
    const auto [entry, added] = hashes.try_emplace(file.path);
    if (added) entry->second = Sha256OfFile(file.path);
    source.identity += std::format("{} {}\n", entry->second, file.name);
  };
  for (const Part part : kParts) {
    // Files come as they are fetched, which isn't in the job's order.
    std::vector<NamedPath> own = files[part];
    std::ranges::stable_sort(own, {}, &NamedPath::corpus);
    for (size_t first = 0, end = 0; first < own.size(); first = end) {
      for (end = first + 1; end < own.size() && own[end].aligned;) ++end;
      const Corpus& corpus = CorpusOf(data.parts[part], own[first].corpus);
      for (DataSource& source :
           SourcesIn(std::span(own).subspan(first, end - first), part, data.reading.FirstRules())) {
        identify(source.file, source);
        for (const NamedPath& target : source.targets) identify(target, source);
        PlacedSource& placed =
            sources.emplace_back(std::move(source), part, &corpus,
                                 corpus.reading ? corpus.reading.get() : &data.reading, use);
        placed.use.reverse = corpus.reverse;
        placed.use.both_ways = corpus.both_ways;
      }
    }
  }
  return sources;
}

}  // namespace muster
