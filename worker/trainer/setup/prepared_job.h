#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/trainer/data/step_plan.h"
#include "worker/trainer/host/host.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/text/prompting.h"
#include "worker/trainer/text/spans.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

// All that follows from a job's files alone. It is the same on every rank, and nothing changes it.
struct PreparedJob {
  // The model's id for each of the tokenizer's, and back. They differ if the vocabulary is trimmed.
  std::vector<int32_t> ModelIds(std::span<const int32_t> tokens) const;
  std::string Decode(std::span<const int32_t> model_ids) const;
  // This replica's part of these examples, then an empty micro-batch for each further pass that
  // other replicas need it in. That may take a collective.
  std::vector<MicroBatch> OwnShare(RankPlace& place, std::span<const ExampleId> examples) const;
  // With dropout and hidden spans keyed by `step`. Step 0 has no dropout, and the stored spans.
  Batch Pack(const Model& model, const MicroBatch& examples, int64_t step) const;
  // The UTF-8 bytes that the example's loss is on. Not a number if it hides spans.
  double TargetBytes(ExampleId id) const;

  JobSettings settings;
  Pretrained pretrained;  // With the vocabulary that the job ends up with, and no weights.
  std::optional<v1::TokenizerSwap> swap;
  std::unique_ptr<Tokenizer> tokenizer;
  Dataset dataset;
  std::string data_sha256;
  std::optional<Prompting> prompting;        // If the model is prompted.
  std::optional<SpanCorruption> corruption;  // If it can learn from hidden spans.
  StepPlan plan;
  std::vector<int64_t> kept_ids;      // Empty unless the vocabulary is trimmed.
  std::vector<std::string> warnings;  // What could spoil the run.
};

struct Preparation {
  std::unique_ptr<const PreparedJob> job;
  TensorMap weights;  // Those of model.from, to be let go of once they are loaded.
};

// Reads the model's files and the data. Throws kInvalid if the two don't go together.
Preparation PrepareJob(const LocalJob& local);

}  // namespace muster
