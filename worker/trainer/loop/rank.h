#pragma once

#include <memory>

#include "worker/trainer/loop/training_state.h"
#include "worker/trainer/weights/export.h"

namespace muster {

// The three things that a rank holds between steps: the prepared job, which nothing changes; its
// place, which a new generation may; and the training state, whose header tells how it recovers.
class Rank {
 public:
  // Reads the data. Unless the job divides its model, it also takes a place. `local` must outlive
  // it.
  Rank(const LocalJob& local, at::Device device);

  bool IsPlaced() const { return state_ != nullptr; }
  bool IsPlacedFor(const MeshCoordinate& other) const {
    return state_ && coordinate().HoldsTheSameAs(other);
  }
  // Builds that part of the model. The first time, the state is loaded if the job starts from
  // storage; after that it is to come from peers.
  void TakePlace(const MeshCoordinate& coordinate);
  // Whether it could supply its part of the state, or will once it has a place.
  bool HasState() const { return state_ ? state_->whole() : local_.from_storage; }
  // Whether the job only replays a stretch of another, and has got as far as it will.
  bool HasReplayed() const {
    return local_.replay_to &&
           (local_.replay_to == state_->loop().step() || state_->StepsAreDone());
  }
  // After a failure, and before any more work on the device.
  void Abandon();

  const PreparedJob& job() const { return *preparation_.job; }
  at::Device device() const { return device_; }
  // The rest need a place.
  RankPlace& place() const { return *place_; }
  const MeshCoordinate& coordinate() const { return place_->coordinate(); }
  Group& world() const { return place_->world(); }
  TrainingState& state() { return *state_; }
  const TrainingState& state() const { return *state_; }
  const Model& model() const { return state_->model(); }
  ModelExporter Exporter() const {
    return {job().settings.model, job().origin, job().pretrained, model().parameters, *place_};
  }

 private:
  const LocalJob& local_;
  at::Device device_;
  Preparation preparation_;
  std::shared_ptr<RankPlace> place_;
  std::unique_ptr<TrainingState> state_;
};

}  // namespace muster
