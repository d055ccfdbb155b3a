#include "common/scores/stemmer.h"

#include <map>
#include <string_view>

#include "common/base/text.h"

namespace muster {
namespace {

// 'c' for each consonant and 'v' for each vowel. A y after a consonant is a vowel.
std::string ShapeOf(std::string_view word) {
  std::string shape;
  for (const char letter : word) {
    const bool vowel = std::string_view("aeiou").find(letter) != std::string_view::npos ||
                       (letter == 'y' && shape.ends_with('c'));
    shape += vowel ? 'v' : 'c';
  }
  return shape;
}

// Porter's measure: how often a consonant follows a vowel.
int Syllables(std::string_view stem) {
  const std::string shape = ShapeOf(stem);
  int count = 0;
  for (size_t i = 1; i < shape.size(); ++i) count += shape[i - 1] == 'v' && shape[i] == 'c' ? 1 : 0;
  return count;
}

// As "hop", which a final e would make into another word.
bool IsShort(std::string_view stem) {
  const std::string shape = ShapeOf(stem);
  return Syllables(stem) == 1 &&
         (shape == "vc" || (shape.ends_with("cvc") && stem.find_last_of("wxy") != stem.size() - 1));
}

std::string_view Without(std::string_view word, size_t letters) {
  return word.substr(0, word.size() - letters);
}

// `rules` is a list such as "ational>ate ful>". The first whose ending matches decides, and applies
// if what comes before has enough syllables.
void ReplaceEnding(std::string& word, int min_syllables, std::string_view rules) {
  for (const std::string& rule : Split(rules, " ")) {
    const size_t arrow = rule.find('>');
    if (!word.ends_with(std::string_view(rule).substr(0, arrow))) continue;
    if (Syllables(Without(word, arrow)) >= min_syllables)
      word.replace(word.size() - arrow, arrow, rule.substr(arrow + 1));
    return;
  }
}

void RemoveTense(std::string& word) {
  if (word.ends_with("ied")) {
    word.erase(word.size() == 4 ? 3 : word.size() - 2);
    return;
  }
  if (word.ends_with("eed")) {
    ReplaceEnding(word, 1, "eed>ee");
    return;
  }
  const size_t ending = word.ends_with("ed") ? 2 : word.ends_with("ing") ? 3 : 0;
  if (ending == 0 || ShapeOf(Without(word, ending)).find('v') == std::string::npos) return;
  word.erase(word.size() - ending);
  if (word.ends_with(std::string(2, word.back())) && ShapeOf(word).ends_with('c')) {
    if (word.find_last_of("lsz") != word.size() - 1) word.pop_back();
  } else if (word.ends_with("at") || word.ends_with("bl") || word.ends_with("iz") ||
             IsShort(word)) {
    word += 'e';
  }
}

}  // namespace

std::string PorterStem(std::string word) {
  static const std::map<std::string, std::string> kIrregular = {
      {"skies", "sky"},        {"dying", "die"},       {"lying", "lie"},
      {"tying", "tie"},        {"news", "news"},       {"innings", "inning"},
      {"inning", "inning"},    {"outings", "outing"},  {"outing", "outing"},
      {"cannings", "canning"}, {"canning", "canning"}, {"howe", "howe"},
      {"proceed", "proceed"},  {"exceed", "exceed"},   {"succeed", "succeed"}};
  if (word.size() <= 3) return word;
  if (const auto found = kIrregular.find(word); found != kIrregular.end()) return found->second;

  ReplaceEnding(word, 0, word.size() == 4 ? "sses>ss ss>ss s>" : "sses>ss ies>i ss>ss s>");
  RemoveTense(word);
  if (word.size() > 2 && word.ends_with('y') && ShapeOf(word).ends_with("cv")) word.back() = 'i';
  ReplaceEnding(word, 1, "alli>al");
  ReplaceEnding(
      word, 1,
      "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble entli>ent eli>e ousli>ous "
      "ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al "
      "iviti>ive biliti>ble fulli>ful");
  if (word.ends_with("logi")) ReplaceEnding(word, 1, "ogi>og");
  ReplaceEnding(word, 1, "icate>ic ative> alize>al iciti>ic ical>ic ful> ness>");
  ReplaceEnding(word, 2,
                word.ends_with("sion") || word.ends_with("tion")
                    ? "ion>"
                    : "al> ance> ence> er> ic> able> ible> ant> ement> ment> ent> ou> ism> ate> "
                      "iti> ous> ive> ize>");
  if (word.ends_with('e') && !IsShort(Without(word, 1))) ReplaceEnding(word, 1, "e>");
  if (word.ends_with("ll")) ReplaceEnding(word, 2, "l>");
  return word;
}

}  // namespace muster
