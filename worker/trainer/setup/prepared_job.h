#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/job/search_options.h"
#include "common/scores/pieces.h"
#include "worker/trainer/data/step_plan.h"
#include "worker/trainer/host/host.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/text/languages.h"
#include "worker/trainer/text/prompting.h"
#include "worker/trainer/text/spans.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/export.h"

namespace muster {

// All that follows from a job's files alone. It is the same on every rank, and nothing changes it.
struct PreparedJob {
  // The model's id for each of the tokenizer's, and back. They differ only if the vocabulary is
  // trimmed under the first rules; later ones trim the tokenizer too.
  std::vector<int32_t> ModelIds(std::span<const int32_t> tokens) const;
  std::string Decode(std::span<const int32_t> model_ids) const;
  // In the model's ids.
  Opening OpeningOf(ExampleId id) const;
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
  std::vector<int64_t> kept_ids;  // Empty unless those differ.
  SearchOptions search;           // In the model's ids.
  ModelOrigin origin;
  PieceSplitter score_pieces;
  std::vector<std::string> warnings;  // What could spoil the run.
  std::string reading_change;         // As CompareWithNewestRules gives it.
};

struct Preparation {
  std::unique_ptr<const PreparedJob> job;
  TensorMap weights;  // Those of model.from, to be let go of once they are loaded.
};

// Gives `pretrained` any tokens that the job adds, and returns the tokenizer that it then has.
std::unique_ptr<Tokenizer> PrepareTokenizer(const LocalJob& local, Pretrained& pretrained);

// Reads the data, having trimmed the vocabulary if the job asks. That replaces `tokenizer`, or else
// fills in `kept_ids`.
Dataset LoadAndTrim(const LocalJob& local, int threads, Pretrained& pretrained,
                    std::unique_ptr<Tokenizer>& tokenizer, std::vector<int64_t>& kept_ids);

// How a model's outputs are searched for. `ends` are those of the tokenizer and its prompts, in the
// model's ids. `own_defaults` lets the model's generation_config.json fill in what the job leaves.
SearchOptions SearchOptionsFor(const JobSettings& settings, const Pretrained& pretrained,
                               std::vector<int32_t> ends, bool own_defaults);
// The tokens that end an output, the usual one first.
std::vector<int32_t> EndTokensOf(const Tokenizer& tokenizer, const Prompting* prompting);

// Reads the model's files and the data. Throws kInvalid if the two don't go together.
Preparation PrepareJob(const LocalJob& local);

}  // namespace muster
