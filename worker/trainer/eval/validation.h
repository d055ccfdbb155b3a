#pragma once

#include <optional>

#include "worker/trainer/setup/prepared_job.h"

namespace muster {

struct Validation {
  std::optional<double> loss;  // Absent if there are no examples.
  int64_t examples = 0;        // As the ranks counted them.
  std::optional<double> bits_per_byte;
};

// From a summed loss and a sum of PreparedJob::TargetBytes. Nothing if that is no count of bytes.
std::optional<double> BitsPerByte(double loss, double bytes);

// On the whole validation set, or on a sample of `limit` that is the same every time.
Validation Validate(const PreparedJob& job, RankPlace& place, const Model& model,
                    const Pulse& pulse, int64_t limit = INT64_MAX);

}  // namespace muster
