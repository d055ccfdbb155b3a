#pragma once

#include <optional>

#include "worker/trainer/setup/prepared_job.h"

namespace muster {

struct Validation {
  std::optional<double> loss;  // Absent if there are no examples.
  int64_t examples = 0;        // As the ranks counted them.
  std::optional<double> bits_per_byte;
  // If validation.metric is a score: its value, and the examples and predictions that gave it.
  std::optional<double> score;
  std::vector<ExampleId> scored;
  v1::Predictions predictions;
};

// From a summed loss and a sum of PreparedJob::TargetBytes. Nothing if that is no count of bytes.
std::optional<double> BitsPerByte(double loss, double bytes);

// On the whole validation set, or on a sample of `limit` that is the same every time. A score is
// on at most 5,000, unless validation.examples is more, since no checkpoint keeps these
// predictions.
Validation Validate(const PreparedJob& job, RankPlace& place, const Model& model,
                    const Pulse& pulse, int64_t limit = INT64_MAX);

}  // namespace muster
