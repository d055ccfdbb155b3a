#pragma once

#include <memory>

#include "common/base/units.h"
#include "worker/trainer/checkpoint/checkpoint.h"
#include "worker/trainer/data/step_plan.h"
#include "worker/trainer/host/host.h"
#include "worker/trainer/loop/model_setup.h"
#include "worker/trainer/text/prompting.h"
#include "worker/trainer/text/spans.h"
#include "worker/trainer/text/tokenizer.h"
#include "worker/trainer/weights/export.h"

namespace muster {

// Everything that a rank holds between steps.
struct Replica {
  // Reads the data. Unless the job divides its model, it also takes a coordinate.
  Replica(const LocalJob& job, at::Device device);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  const MeshCoordinate& coordinate() const { return place->coordinate(); }
  bool IsSeatedFor(const MeshCoordinate& other) const {
    return model && coordinate().HoldsTheSameAs(other);
  }
  // Builds the coordinate's part of the model. The first time, it loads the state if the job starts
  // from storage; after that the state is to come from peers.
  void TakeSeat(const LocalJob& job, const MeshCoordinate& coordinate);

  // The model's id for each of the tokenizer's, and back. They differ if the vocabulary is trimmed.
  std::vector<int32_t> ModelIds(std::span<const int32_t> tokens) const;
  std::string Decode(std::span<const int32_t> model_ids) const;
  // With dropout and hidden spans keyed by `step`. Step 0 has no dropout, and the stored spans.
  Batch Pack(const MicroBatch& examples, int64_t step) const;
  // The UTF-8 bytes that the example's loss is on. Not a number if it hides spans.
  double TargetBytes(ExampleId id) const;
  ModelExporter Exporter() const { return {settings.model, pretrained, model->parameters, *place}; }
  // Throws kInvalid if a weight that this rank owns is infinite or not a number.
  void RequireFiniteWeights() const;
  // Whether the step that gave `row` passed a multiple of an interval that is not a time.
  bool Passed(const Interval& interval, const v1::StepMetrics& row) const;
  bool StepsAreDone() const;

  // Applies `prepared`, if there is one.
  void ApplyUpdate();
  // After a failure. A prepared update is kept, with its gradients.
  void Abandon();

  // The buffers that make up the state at `loop`. None if the job doesn't train.
  std::vector<StateBuffer> State() const;
  // To be called once those buffers hold the state at `loop`, having been written from outside.
  void AdoptBuffers();
  // Makes room for the best weights that `loop` names.
  void AdoptLoop(const v1::LoopState& state);
  // To be called once the weights are those of `loop`.
  void KeepWeightsIfBest();
  // `step` is the last or the best.
  const at::Tensor& WeightsOf(int64_t step) const;
  // The step whose weights are the job's result.
  int64_t KeptStep() const;
  // Those weights on the device, once the steps are done. They are valid until Abandon.
  at::Tensor UploadKeptWeights() const;

  JobSettings settings;
  at::Device device;
  Pretrained pretrained;
  std::optional<v1::TokenizerSwap> swap;
  Tokenizer tokenizer;
  Dataset dataset;
  std::string data_sha256 = HashOf(dataset);
  std::optional<Prompting> prompting;        // If the model is decoder-only.
  std::optional<SpanCorruption> corruption;  // If the model can learn from hidden spans.
  std::vector<std::string> warnings;
  StepPlan plan;
  std::vector<int64_t> kept_ids;     // Empty unless the vocabulary is trimmed.
  std::shared_ptr<RankPlace> place;  // These two are null until it has a coordinate.
  std::unique_ptr<Model> model;
  std::unique_ptr<Optimizer> optimizer;  // Null if the job doesn't train.
  std::optional<Update> prepared;  // The next step's, once it needs nothing more of other ranks.
  at::Tensor best_weights;         // In host memory; those of loop.best_step, if that isn't 0.
  v1::LoopState loop;
  Findings findings;
  bool has_state = false;  // The buffers, `loop` and `findings` are whole and of one moment.
};

}  // namespace muster
