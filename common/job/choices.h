// The keys that take one of a few words. Each list of words is in the order of its enum. This needs
// only the standard library.
#pragma once

#include <array>
#include <cstdint>

namespace muster {

enum class JobKind : uint8_t { kTrain, kEvaluate, kGenerate, kCommand };
inline constexpr std::array kKindNames = {"train", "evaluate", "generate", "command"};

enum class NewRowInit : uint8_t { kFocus, kMean, kRandom };
inline constexpr std::array kNewRowInitNames = {"focus", "mean", "random"};

enum class ChatFormat : uint8_t { kAuto, kPlain, kNone };
inline constexpr std::array kChatFormatNames = {"auto", "plain", "none"};

// Of data.rules. A change to the examples that a row gives raises it, and leaves the old way in
// place for the jobs that began with that.
inline constexpr int64_t kNewestRules = 2;

enum class DataFormat : uint8_t { kAuto, kText, kTable, kJson, kTmx };
inline constexpr std::array kDataFormatNames = {"auto", "text", "table", "json", "tmx"};

enum class AnswerKind : uint8_t { kAuto, kLabel, kText, kLetter, kFromZero, kFromOne };
inline constexpr std::array kAnswerKindNames = {"auto",   "label",  "text",
                                                "letter", "from_0", "from_1"};

enum class ScoredForm : uint8_t { kAsItIs, kNfc, kNfkc };
inline constexpr std::array kScoredFormNames = {"none", "nfc", "nfkc"};

// The scores of texts, and of questions with choices. The last of the first needs a tokenizer.
inline constexpr std::array kTextMetricNames = {"bleu",
                                                "bleu1",
                                                "chrf",
                                                "rouge1",
                                                "rouge2",
                                                "rougeL",
                                                "bleu_icu",
                                                "bleu1_icu",
                                                "rouge1_ascii",
                                                "rouge2_ascii",
                                                "rougeL_ascii",
                                                "rouge1_ascii_stemmed",
                                                "rouge2_ascii_stemmed",
                                                "rougeL_ascii_stemmed",
                                                "chrf++",
                                                "bleu_zh",
                                                "bleu_intl",
                                                "bleu_char",
                                                "bleu_spm"};
inline constexpr std::array kChoiceMetricNames = {"accuracy", "accuracy_normalized"};

enum class Deduplication : uint8_t { kNone, kExact, kNear };
inline constexpr std::array kDeduplicationNames = {"none", "exact", "near"};

enum class Objective : uint8_t { kAuto, kReplies, kText, kSpans };
inline constexpr std::array kObjectiveNames = {"auto", "replies", "text", "spans"};

enum class OptimizerKind : uint8_t { kAdamW, kAdafactor };
inline constexpr std::array kOptimizerNames = {"adamw", "adafactor"};

enum class ScheduleKind : uint8_t { kLinear, kCosine, kConstant, kInverseSqrt };
inline constexpr std::array kScheduleNames = {"linear", "cosine", "constant", "inverse_sqrt"};

enum class TrainingPrecision : uint8_t { kFp32, kBf16, kBf16Mixed, kFp16Mixed, kTf32 };
inline constexpr std::array kPrecisionNames = {"fp32", "bf16", "bf16-mixed", "fp16-mixed", "tf32"};

enum class UpdateRounding : uint8_t { kCompensated, kStochastic, kNearest };
inline constexpr std::array kRoundingNames = {"compensated", "stochastic", "nearest"};

template <typename Enum, size_t kCount>
const char* NameIn(const std::array<const char*, kCount>& names, Enum choice) {
  return names.at(static_cast<size_t>(choice));
}

}  // namespace muster
