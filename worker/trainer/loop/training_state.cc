#include "worker/trainer/loop/training_state.h"

#include <ATen/ops/empty.h>
#include <spdlog/spdlog.h>

#include <cmath>
#include <stdexcept>

#include "common/base/error.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/setup/model_setup.h"

namespace muster {

TrainingState::TrainingState(const PreparedJob& job, RankPlace& place, at::Device device,
                             const TensorMap& stored)
    : job_(job), place_(place) {
  const JobSettings& settings = job.settings;
  const Workload workload =
      MeasureWorkload(settings, job.dataset, job.plan, /*count_job_rows=*/false);
  const PlannedJob planned{settings, job.pretrained.spec(), workload};
  model_ = AllocateModel(planned, place, device);
  plan_ = Predict(planned, settings.layout, OwnHardware(device, place.coordinate().ranks));
  Parameters& parameters = model_->parameters;
  if (settings.Trains()) optimizer_ = MakeOptimizer(settings, parameters);
  LoadWeights(settings, stored, parameters, [&](const ParameterInfo& info) {
    return !settings.Trains() || parameters.IsFixed(info);
  });
}

void TrainingState::AdoptFromStorage(const LocalJob& local, const TensorMap& stored) {
  Parameters& parameters = model_->parameters;
  if (const auto& checkpoint = local.checkpoint) {
    SetLoop(checkpoint->manifest.loop());
    findings_ = LoadCheckpoint(checkpoint->manifest, checkpoint->store, Buffers());
    // The job that this one extends may have begun to predict, with weights that are to change.
    if (!StepsAreDone()) findings_.predictions.Clear();
    BuffersWereFilled();
    spdlog::info("loaded the checkpoint of step {}", loop_.step());
  } else if (job_.settings.Trains()) {
    LoadWeights(job_.settings, stored, parameters,
                [&](const ParameterInfo& info) { return !parameters.IsFixed(info); });
  }
  whole_ = true;
}

void TrainingState::AdoptFromPeers(
    std::optional<Progress> latest, bool lacks_buffers,
    const std::function<void(std::span<const StateBuffer>)>& exchange) {
  // A rank that lacks no buffers is at the latest moment before any more can fail.
  whole_ = !lacks_buffers;
  if (latest) {
    if (whole_ && loop_.step() < latest->loop.step()) {
      ApplyUpdate();
      spdlog::info("finished step {}, as another rank had", latest->loop.step());
    }
    SetLoop(latest->loop);
    findings_ = std::move(latest->findings);
    if (whole_) KeepWeightsIfBest();
  }
  if (std::exchange(prepared_, std::nullopt)) DropGradients();
  exchange(Buffers());
  if (!whole_) BuffersWereFilled();
  whole_ = true;
}

void TrainingState::AdoptFromSnapshot(
    Progress progress, const std::function<void(std::span<const StateBuffer>)>& fill) {
  AdoptFromPeers(std::move(progress), /*lacks_buffers=*/true, fill);
}

void TrainingState::PrepareUpdate(const Update& update, const std::optional<Pooling>& pooling) {
  optimizer_->Prepare(update, pooling);
  prepared_ = update;
}

StepScales TrainingState::Scales() const {
  const int64_t step = loop_.step() + 1;
  return {{job_.settings.train.precision == TrainingPrecision::kFp16Mixed,
           step,
           {loop_.loss_scale_halvings(), loop_.loss_scale_step()}},
          {loop_.sum_exponents(), step}};
}

void TrainingState::CommitStep(v1::StepMetrics& row, const StepScales& scales,
                               const std::function<void()>& finish) {
  ApplyUpdate();
  finish();
  loop_.set_step(row.step());
  loop_.clear_score();
  loop_.set_tokens(loop_.tokens() + row.tokens());
  loop_.set_train_seconds(loop_.train_seconds() + row.step_seconds());
  loop_.set_loss_scale_halvings(scales.loss.state().halvings);
  loop_.set_loss_scale_step(scales.loss.state().changed_at);
  loop_.set_sum_exponents(scales.sums.exponents());
  row.set_train_seconds(loop_.train_seconds());
  if (IsValidationDue(row)) *loop_.mutable_unvalidated() = row;
}

v1::StepMetrics TrainingState::CommitValidation(const Validation& validation) {
  const double loss = validation.loss.value_or(NAN);
  v1::LoopState loop = loop_;
  v1::StepMetrics row = loop.unvalidated();
  loop.clear_unvalidated();
  if (std::isfinite(loss)) row.set_validation_loss(loss);
  if (validation.bits_per_byte) row.set_validation_bits_per_byte(*validation.bits_per_byte);
  if (validation.score) {
    row.set_validation_score(*validation.score);
    loop.set_score(*validation.score);
  }
  // A score often stays at 0 for a while, and there the loss breaks the tie.
  const double score = validation.score.value_or(0);
  const bool better = std::pair(-score, loss) < std::pair(-loop.best_score(), loop.best_loss());
  if (std::isfinite(loss) && (loop.best_step() == 0 || better)) {
    loop.set_best_score(score);
    loop.set_best_step(loop.step());
    loop.set_best_loss(loss);
    loop.set_validations_since_best(0);
  } else {
    loop.set_validations_since_best(loop.validations_since_best() + 1);
  }
  SetLoop(loop);
  KeepWeightsIfBest();
  return row;
}

void TrainingState::BeginStep() {
  model_->parameters.TrainOnlyVocabulary(loop_.step() < job_.settings.train.embeddings_only_steps);
}

void TrainingState::DropGradients() {
  if (!prepared_) model_->parameters.ReplaceGradients();
}

at::Tensor TrainingState::UploadKeptWeights() {
  const Parameters& parameters = model_->parameters;
  const at::Tensor& kept = WeightsOf(KeptStep());
  // No step follows, so the gradients' room is free, and a job that could train can also finish.
  return kept.device() == parameters.weights().device() ? kept : parameters.gradients().copy_(kept);
}

std::vector<StateBuffer> TrainingState::Buffers() const {
  if (!optimizer_) return {};
  const Parameters& parameters = model_->parameters;
  std::vector<StateBuffer> state = optimizer_->State();
  state.insert(state.begin(), {"weights", parameters.weights(), parameters.infos()});
  if (loop_.best_step() > 0 && loop_.best_step() != loop_.step())
    state.push_back({"best", best_weights_, parameters.infos()});
  return state;
}

const at::Tensor& TrainingState::WeightsOf(int64_t step) const {
  return step == loop_.step() ? model_->parameters.weights() : best_weights_;
}

int64_t TrainingState::KeptStep() const {
  return job_.settings.validation.keeps_best && loop_.best_step() > 0 ? loop_.best_step()
                                                                      : loop_.step();
}

void TrainingState::RequireFiniteWeights() const {
  // Copies of other ranks' rows may hold whatever an aborted collective left there.
  std::vector<at::Tensor> owned;
  for (const ParameterInfo& info : model_->parameters.infos()) {
    if (info.owned.size() > 0) owned.push_back(info.In(model_->parameters.weights(), info.owned));
  }
  if (owned.empty() || std::isfinite(SumOfSquares(owned))) return;
  if (loop_.step() == 0) FailInvalid("the model's weights are not finite; use a sound copy of it");
  FailInvalid("the weights are not finite after step {}; lower train.learning_rate", loop_.step());
}

bool TrainingState::Passed(const Interval& interval, const v1::StepMetrics& row) const {
  const auto between = [&](double before, double after) {
    // The allowance keeps 0.3 / 0.1 from rounding down to 2.
    return std::floor(after / interval.amount + 1e-9) > std::floor(before / interval.amount + 1e-9);
  };
  if (interval.unit == Interval::Unit::kEpochs)
    return between(job_.plan.EpochsAfter(row.step() - 1), row.epoch());
  const auto every = static_cast<int64_t>(interval.amount);
  if (interval.unit == Interval::Unit::kSteps) return row.step() % every == 0;
  return loop_.tokens() / every > (loop_.tokens() - row.tokens()) / every;
}

bool TrainingState::StepsAreDone() const {
  return loop_.step() == job_.plan.total_steps() ||
         job_.settings.validation.StopsAfter(loop_.validations_since_best());
}

void TrainingState::ApplyUpdate() {
  if (!prepared_) throw std::logic_error("no update was prepared");
  optimizer_->Step(*prepared_);
  prepared_.reset();
  place_.NoteUpdate();
}

bool TrainingState::IsValidationDue(const v1::StepMetrics& row) const {
  const ValidationSettings& validation = job_.settings.validation;
  if (validation.examples == 0 || job_.dataset.parts.validation.empty()) return false;
  // The last weights need this validation only to be compared with earlier ones.
  if (row.step() == job_.plan.total_steps()) return loop_.best_step() > 0;
  return Passed(validation.every, row);
}

void TrainingState::SetLoop(const v1::LoopState& loop) {
  loop_ = loop;
  if (loop.best_step() > 0 && !best_weights_.defined())
    best_weights_ = at::empty({model_->parameters.size()}, model_->parameters.weights().dtype());
}

void TrainingState::KeepWeightsIfBest() {
  if (loop_.best_step() > 0 && loop_.best_step() == loop_.step())
    best_weights_.copy_(model_->parameters.weights());
}

void TrainingState::BuffersWereFilled() {
  if (optimizer_) optimizer_->StateWasReplaced();
  KeepWeightsIfBest();
}

}  // namespace muster
