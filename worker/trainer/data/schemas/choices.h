// Multiple-choice questions, as MMLU, ARC, HellaSwag and Belebele arrange them.
#pragma once

#include <optional>

#include "worker/trainer/data/schemas/schemas.h"

namespace muster {

inline constexpr size_t kMaxChoices = 256;

// Nothing unless that row is a question with choices and an answer.
std::optional<Schema> ChoicesSchema(const Json& first_row, const ReadingSettings& data,
                                    const RowUse& use);
// Whether the columns' names, whatever they hold, are those of such a row.
bool NamesChoices(const Json& row);

}  // namespace muster
