#pragma once

#include <span>

#include "worker/trainer/setup/prepared_job.h"

namespace muster {

struct TestedExample {
  ExampleId id = 0;
  const v1::Predictions::Sequence* found = nullptr;
};

// Fills in the result's `test`, and adds predictions.jsonl and any scores.json to its outputs.
// `tested` is in the files' order, and not empty.
void ReportTest(const PreparedJob& job, const v1::Predictions& predictions,
                std::span<const TestedExample> tested, const BlobStore& store, v1::Result& result);

}  // namespace muster
