#include "worker/trainer/loop/train.h"

#include <c10/core/InferenceMode.h>
#include <spdlog/spdlog.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/job/layout_keys.h"
#include "common/os/process.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/loop/catch_up.h"
#include "worker/trainer/loop/profile.h"
#include "worker/trainer/loop/result.h"
#include "worker/trainer/loop/saver.h"
#include "worker/trainer/loop/warnings.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

// One rank's part in one generation. Its groups stay open until the next.
class Generation {
 public:
  Generation(Replica& replica, Saver& saver, Host& host, v1::Placement placement)
      : replica_(replica), saver_(saver), host_(host), placement_(std::move(placement)) {}

  void Run(const LocalJob& job) {
    const MeshCoordinate coordinate{job.settings.layout, placement_.rank(),
                                    placement_.world_size()};
    if (!replica_.IsSeatedFor(coordinate)) {
      Enter(v1::LOADING);
      replica_.TakeSeat(job, coordinate);
    }
    Group& group = Join(job.peer_host);
    if (!placement_.save_and_stop()) Enter(v1::TRAINING);
    std::optional<double> validation_loss;
    if (replica_.loop.has_unvalidated()) validation_loss = FinishValidation(group);
    if (placement_.save_and_stop()) {
      Save(validation_loss);
      return;
    }
    if (replica_.loop.step() == 0 && replica_.findings.predictions.batches().empty()) {
      for (const std::string& text : SetupWarnings(replica_)) Warn(text);
    }
    TakeSteps(group);
    Finish(group);
  }

  void Enter(v1::Phase phase, const std::string& detail = "") {
    host_.UpdateProgress([&](v1::Progress& progress) {
      if (progress.generation() != placement_.generation()) progress.clear_rendezvous();
      progress.set_generation(placement_.generation());
      progress.set_phase(phase);
      progress.set_has_state(replica_.has_state);
      progress.set_detail(detail);
    });
  }

 private:
  Group& Join(const std::string& peer_host) {
    Enter(v1::JOINING);
    Host* host = &host_;
    Group& group = replica_.place->Connect(
        {.rank = placement_.rank(),
         .size = placement_.world_size(),
         .device = replica_.device,
         .host = peer_host,
         .rendezvous = host_.RendezvousOf(placement_.generation()),
         .generation = placement_.generation(),
         .interrupted =
             [host, generation = placement_.generation()] { return host->Superseded(generation); },
         .waiting =
             [host](bool waiting) {
               host->UpdateProgress([&](v1::Progress& progress) { progress.set_waiting(waiting); });
             }});
    if (!CatchUp(replica_, group, pulse_)) throw StateLost();
    spdlog::info("rank {} of {} in generation {}, after step {}", group.rank(), group.size(),
                 placement_.generation(), replica_.loop.step());
    return group;
  }

  void TakeSteps(Group& group) {
    StragglerWatch stragglers;
    Seconds stood_still{};
    while (!replica_.StepsAreDone()) {
      pulse_();
      StepProfile profile(replica_);
      StepOutcome outcome = TakeStep(replica_, group, saver_.Vote(), pulse_);
      outcome.metrics.set_save_seconds(std::exchange(stood_still, {}).count());
      std::optional<double> validation_loss;
      if (IsValidationDue(replica_, outcome.metrics)) {
        // The row is part of the state until it is whole, so that a failure can't lose it.
        *replica_.loop.mutable_unvalidated() = outcome.metrics;
        validation_loss = FinishValidation(group);
      } else {
        Record(outcome.metrics);
      }
      profile.Gather(group);
      if (const auto text = stragglers.Add(outcome.rank_seconds, outcome.rank_tokens)) Warn(*text);
      if (saver_.IsDue(outcome)) {
        stood_still = Save(validation_loss);
        Enter(v1::TRAINING);
      }
    }
  }

  std::optional<double> FinishValidation(Group& group) {
    const v1::StepMetrics row = ValidateLastStep(replica_, group, pulse_);
    Record(row);
    return row.has_validation_loss() ? std::optional(row.validation_loss()) : std::nullopt;
  }

  void Record(const v1::StepMetrics& row) {
    v1::JournalEntry entry = NewEntry();
    *entry.mutable_metrics() = row;
    host_.Record(entry);
  }

  // Returns how long that held training up.
  Seconds Save(std::optional<double> validation_loss) {
    const auto start = Clock::now();
    Enter(v1::SAVING);
    saver_.Save(placement_, validation_loss);
    return Clock::now() - start;
  }

  void Finish(Group& group) {
    replica_.RequireFiniteWeights();
    const at::Tensor kept_weights = replica_.UploadKeptWeights();
    Predictor predictor(replica_, kept_weights);
    while (!predictor.Done()) {
      Enter(v1::FINISHING, predictor.Describe());
      if (Saver::IsDue(predictor.RunRound(group, saver_.Vote(), pulse_)) && !predictor.Done())
        Save(std::nullopt);
    }
    Validation validation;
    if (replica_.settings.Trains()) {
      Enter(v1::FINISHING, "validating");
      const Parameters::Substitution kept(replica_.model->parameters, kept_weights);
      validation = Validate(replica_, group, pulse_);
    }
    Enter(v1::SAVING, "writing the results");
    saver_.Flush();
    v1::JournalEntry entry = NewEntry();
    try {
      *entry.mutable_result() =
          MakeResult(replica_, predictor, validation, group, host_.ResultStore());
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kSystem) throw;
      // A full disk is no reason to let go of the weights.
      entry.set_export_failed(Printable(error.what()));
    }
    host_.Record(entry);
    if (entry.has_export_failed()) throw Interrupted();
  }

  void Warn(const std::string& text) {
    if (placement_.rank() != 0) return;
    v1::JournalEntry entry = NewEntry();
    entry.set_warning(text);
    host_.Record(entry);
  }

  v1::JournalEntry NewEntry() const {
    v1::JournalEntry entry;
    entry.set_generation(placement_.generation());
    return entry;
  }

  Replica& replica_;
  Saver& saver_;
  Host& host_;
  v1::Placement placement_;
  Pulse pulse_ = [this] {
    if (host_.Superseded(placement_.generation())) throw Interrupted();
    host_.UpdateProgress(
        [](v1::Progress& progress) { progress.set_work_done(progress.work_done() + 1); });
  };
};

void TrainInEachGeneration(const LocalJob& job, at::Device device, Host& host) {
  const c10::InferenceMode no_autograd;  // Sublayers do their own backward passes.
  Replica replica(job, device);
  Saver saver(replica, host);
  host.UpdateProgress([&](v1::Progress& progress) {
    progress.set_phase(v1::STANDBY);
    progress.set_has_state(replica.has_state);
    progress.set_total_steps(replica.plan.total_steps());
    progress.set_data_sha256(replica.data_sha256);
  });
  for (auto placement = host.AwaitPlacement(0); placement;) {
    const int64_t number = placement->generation();
    Generation generation(replica, saver, host, *placement);
    std::optional<std::string> fault;
    try {
      generation.Run(job);
    } catch (const Interrupted&) {
      generation.Enter(v1::STANDBY);
      replica.Abandon();
    } catch (const GroupBroken& error) {
      fault = Printable(error.what());
      spdlog::warn("lost contact with a peer after step {}: {}", replica.loop.step(), *fault);
      generation.Enter(v1::BROKEN, *fault);
      replica.Abandon();
    }
    // The group stays open meanwhile: a peer may still be reading our last message.
    placement = host.AwaitPlacement(number);
    if (fault && !placement)
      Fail(ErrorKind::kSystem, "lost contact with another rank ({}); run again to resume", *fault);
  }
}

}  // namespace

void Train(const LocalJob& job, at::Device device, Host& host) {
  try {
    TrainInEachGeneration(job, device, host);
  } catch (const std::exception& error) {
    const std::optional<Trouble> trouble = TroubleOf(error);
    if (!trouble) throw;
    const std::string place =
        trouble == Trouble::kHostMemory
            ? HostName()
            : std::format("GPU {} ({}) of {}", device.index(), HardwareName(device), HostName());
    if (trouble != Trouble::kDeviceError) throw OutOfMemory(place);
    const std::string_view cause = error.what();
    Fail(ErrorKind::kSystem, "{} failed with {}; check the card with `nvidia-smi`", place,
         Printable(cause.substr(0, cause.find('\n'))));
  }
}

}  // namespace muster
