#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace muster {

// Spoils valid input. The same seed spoils it in the same way.
class Mutator {
 public:
  explicit Mutator(uint64_t seed) : random_(seed) {}

  size_t Below(size_t count) { return random_() % count; }
  const std::string& OneOf(const std::vector<std::string>& texts) {
    return texts[Below(texts.size())];
  }

  // Changes, drops and repeats bytes, writes extreme numbers, and inserts the format's `words`.
  std::string Bytes(std::string bytes, const std::vector<std::string>& words = {});
  // Mostly swaps whole values, so that the result gets past the JSON parser.
  std::string JsonText(const std::string& text);

 private:
  void Edit(std::string& bytes, const std::vector<std::string>& words);

  std::mt19937_64 random_;
};

}  // namespace muster
