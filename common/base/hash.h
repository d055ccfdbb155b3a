// Counter-based randomness: a value depends on its key and its index, never on what came before.
// Changing these functions changes every job's results.
#pragma once

#include <cstdint>
#include <initializer_list>

namespace muster {

// Keeps the uses of one seed apart.
enum class RandomUse : uint8_t {
  kSplit = 1,
  kOrder = 2,
  kDropout = 3,
  kWeights = 4,
  kSampling = 5,
  kBootstrap = 6,
  kRounding = 7,
  kSpans = 8,
  kTokenVectors = 9,
  kNewRows = 10,
  kSentGradients = 11
};

// SplitMix64's finaliser, chained over the words.
constexpr uint64_t HashWords(std::initializer_list<uint64_t> words) {
  uint64_t state = 0;
  for (const uint64_t word : words) {
    state = (state ^ word) + 0x9e3779b97f4a7c15;
    state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
    state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
    state ^= state >> 31;
  }
  return state;
}

constexpr uint64_t RandomKey(int64_t seed, RandomUse use, int64_t counter = 0) {
  return HashWords(
      {static_cast<uint64_t>(seed), static_cast<uint64_t>(use), static_cast<uint64_t>(counter)});
}

// A sum of twelve uniform values. Unlike a library's sampler it is integer arithmetic, so every
// rank draws the same bits whatever its processor.
constexpr float NearlyNormal(uint64_t key, uint64_t index) {
  int64_t sum = 0;
  for (uint64_t draw = 0; draw < 3; ++draw) {
    const uint64_t bits = HashWords({key + index * 3 + draw});
    for (int shift = 0; shift < 64; shift += 16) sum += static_cast<uint16_t>(bits >> shift);
  }
  return static_cast<float>(sum - int64_t{6} * 0xffff) * 0x1p-16F;
}

// Both are below 2^31, so that a device with only signed 64-bit products can't overflow.
inline constexpr uint32_t kMixFirst = 0x21f0aaad;
inline constexpr uint32_t kMixSecond = 0x735a2d97;

constexpr uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * kMixFirst;
  x = (x ^ (x >> 15)) * kMixSecond;
  return x ^ (x >> 15);
}

// In 32-bit arithmetic, which vectorises on every processor.
constexpr uint32_t HashIndex(uint64_t key, uint32_t index) {
  return Mix32(Mix32(index ^ static_cast<uint32_t>(key)) ^ static_cast<uint32_t>(key >> 32));
}

}  // namespace muster
