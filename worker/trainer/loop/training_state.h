// How a job gets the model that it would have had with no failure.
//
// A step is a pure function of the prepared job, the state before it, and its number. So is a
// validation, and a round of predictions. Any of them can be broken off and done again, provided
// that no rank's state is left half changed, and that the ranks start again from one moment.
//
// 1. Work leaves the state alone. Only after its last collective has succeeded does a rank call
//    one of the Commits, which need no other rank and can't be interrupted.
// 2. A collective may succeed on some ranks and fail on others, so after a failure the ranks are
//    at most one Commit apart. They abandon the old group, and the coordinator forms a new one.
// 3. In CatchUp each says where it stands. Those behind the latest Adopt its state from a rank that
//    holds the same part of the model. A new rank does likewise.
// 4. In a divided model there may be no such rank. So a step first does all of its update that
//    needs others, in PrepareUpdate, and then all meet once more. If any gets past that and
//    commits, every other can finish the step alone, and does so when it Adopts.
// 5. While its buffers are being filled, a state isn't whole, and supplies no one. If no whole
//    state has some part of the model, all ranks Adopt a snapshot, as snapshots.h tells. With no
//    whole snapshot either, they start again from the last checkpoint.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "common/plan/estimate.h"
#include "worker/trainer/checkpoint/checkpoint.h"
#include "worker/trainer/eval/validation.h"
#include "worker/trainer/optim/loss_scale.h"
#include "worker/trainer/parallel/sum_scales.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

// All of a state but its buffers. It is the same on every rank.
struct Progress {
  v1::LoopState loop;
  Findings findings;
};

// What a step may change before it is done again. Only its Commit makes that part of the state.
struct StepScales {
  LossScale loss;
  SumScales sums;
};

// What one rank, in one place, has of the weights, the optimiser, the best weights and the
// progress. Only a Commit or an Adopt changes them.
class TrainingState {
 public:
  // It has the weights that never train, from `stored`, and isn't whole until it Adopts. `job` and
  // `place` must outlive it.
  TrainingState(const PreparedJob& job, RankPlace& place, at::Device device,
                const TensorMap& stored);

  // Starts from the job's checkpoint, or with none from model.from.
  void AdoptFromStorage(const LocalJob& local, const TensorMap& stored);
  // Takes `latest`, if any rank is behind. `exchange` gets the buffers, to send or, if
  // `lacks_buffers`, to fill. If it throws, a state that lacked them stays less than whole.
  void AdoptFromPeers(std::optional<Progress> latest, bool lacks_buffers,
                      const std::function<void(std::span<const StateBuffer>)>& exchange);
  // Forgets all that it has, and takes `progress`. If `fill` throws, it stays less than whole.
  void AdoptFromSnapshot(Progress progress,
                         const std::function<void(std::span<const StateBuffer>)>& fill);

  // Does all of the next step's update that needs other ranks.
  void PrepareUpdate(const Update& update, const std::optional<Pooling>& pooling);
  // Applies it. `finish` completes the step's row, and must not throw. A row whose step is to be
  // validated stays in the state until it is, so that a failure can't lose it.
  void CommitStep(v1::StepMetrics& row, const StepScales& scales,
                  const std::function<void()>& finish);
  // Keeps the weights if they are the best, and returns that row.
  v1::StepMetrics CommitValidation(const Validation& validation);
  void CommitPredictions(const v1::Predictions& round) { findings_.predictions.MergeFrom(round); }
  void CommitTrace(const std::string& events) { findings_.trace += events; }

  // These four touch only what is scratch: the gradients, and which weights the model reads.

  void BeginStep();
  // Zeroes them, unless a prepared update needs them.
  void DropGradients();
  // The weights of KeptStep on the device, once the steps are done. Valid until DropGradients.
  at::Tensor UploadKeptWeights();
  // The model computes with these for as long as the result lives.
  Parameters::Substitution ComputeWith(const at::Tensor& weights) {
    return {model_->parameters, weights};
  }

  StepScales Scales() const;  // Those that the next step starts with.
  // Whether the buffers and the progress are all there, and of one moment.
  bool whole() const { return whole_; }
  bool CanFinishStep() const { return whole_ && prepared_; }
  const Estimate& plan() const { return plan_; }  // What the planner predicts of this place.
  const Model& model() const { return *model_; }
  const Optimizer& optimizer() const { return *optimizer_; }  // If the job trains.
  const v1::LoopState& loop() const { return loop_; }
  const Findings& findings() const { return findings_; }
  // The weights come first. There are none if the job doesn't train.
  std::vector<StateBuffer> Buffers() const;
  // `step` is the last or the best.
  const at::Tensor& WeightsOf(int64_t step) const;
  // The step whose weights are the job's result.
  int64_t KeptStep() const;
  bool StepsAreDone() const;
  // Whether the last step, which gave `row`, passed a multiple of an interval that is not a time.
  bool Passed(const Interval& interval, const v1::StepMetrics& row) const;
  // Throws kInvalid if a weight that this rank owns is infinite or not a number.
  void RequireFiniteWeights() const;

 private:
  void ApplyUpdate();
  bool IsValidationDue(const v1::StepMetrics& row) const;
  // Also makes room for the best weights that it names.
  void SetLoop(const v1::LoopState& loop);
  void KeepWeightsIfBest();
  void BuffersWereFilled();

  const PreparedJob& job_;
  RankPlace& place_;
  Estimate plan_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<Update> prepared_;  // The next step's, once it needs nothing more of other ranks.
  at::Tensor best_weights_;         // In host memory; those of the best step, if there is one.
  v1::LoopState loop_;
  Findings findings_;
  bool whole_ = false;
};

}  // namespace muster
