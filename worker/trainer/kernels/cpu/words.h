// How a product's operands become the 32-bit words that its tiles multiply. A word has one number,
// or two that follow each other along k.
#pragma once

#include "worker/trainer/kernels/cpu/lanes.h"

namespace muster::MUSTER_ISA {

// Each kind of word has these three. The first two make a vector of words from numbers along k, or
// from `depth` rows of numbers across it.
template <bool kRounds>
struct Singles {
  static constexpr int64_t kInWord = 1;

  static Floats Along(const auto* from, int64_t count) {
    return kRounds ? RoundedToBf16(Load(from, count)) : Load(from, count);
  }
  static Floats Across(const auto* from, int64_t /*stride*/, int64_t count, int64_t /*depth*/) {
    return Along(from, count);
  }
  [[gnu::always_inline]] static void AddProduct(Floats& sum, float a, Floats b) {
    sum = Fma(Splat(a), b, sum);
  }
};

#if MUSTER_LANES == 16
// In assembly, so that the one build for AVX-512 also serves processors that lack the instructions.
struct Bf16Pairs {
  static constexpr int64_t kInWord = 2;

  [[gnu::target("avx512f")]] static Floats Narrowed(Floats low, Floats high) {
    Floats words;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(words) : "v"(low), "v"(high));
    return words;
  }
  static Floats Along(const auto* from, int64_t count) {
    return Narrowed(Load(from, count), Load(from + kLanes, count - kLanes));
  }
  static Floats Across(const auto* from, int64_t stride, int64_t count, int64_t depth) {
    using Shorts = uint16_t __attribute__((vector_size(kLanes * 4)));
    const auto x = __builtin_bit_cast(
        Shorts, Narrowed(Load(from, count), depth > 1 ? Load(from + stride, count) : Floats{}));
    return __builtin_bit_cast(
        Floats,
        __builtin_shufflevector(x, x, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23, 8, 24,
                                9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
  }
  [[gnu::always_inline, gnu::target("avx512f")]] static void AddProduct(Floats& sum, float a,
                                                                        Floats b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(_mm512_set1_ps(a)), "v"(b));
  }
};
#else
using Bf16Pairs = Singles<true>;
#endif

template <typename Word>
constexpr int64_t WordsFor(int64_t numbers) {
  return (numbers + Word::kInWord - 1) / Word::kInWord;
}

// Calls body with a pointer to the numbers, of their own type.
[[gnu::always_inline]] inline void WithType(Numbers numbers, const auto& body) {
  numbers.type == Numbers::Type::kBf16 ? body(numbers.As<uint16_t>()) : body(numbers.As<float>());
}

}  // namespace muster::MUSTER_ISA
