#include "worker/trainer/loop/train.h"

#include <c10/core/InferenceMode.h>
#include <spdlog/spdlog.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/os/process.h"
#include "worker/trainer/kernels/trouble.h"
#include "worker/trainer/loop/catch_up.h"
#include "worker/trainer/loop/profile.h"
#include "worker/trainer/loop/result.h"
#include "worker/trainer/loop/saver.h"
#include "worker/trainer/loop/snapshots.h"
#include "worker/trainer/loop/warnings.h"
#include "worker/trainer/parallel/device.h"
#include "worker/trainer/setup/model_setup.h"

namespace muster {
namespace {

// One rank's part in one generation. Its groups stay open until the next.
class Generation {
 public:
  Generation(Rank& rank, Saver& saver, Snapshots& snapshots, Host& host, v1::Placement placement,
             bool first)
      : rank_(rank),
        saver_(saver),
        snapshots_(snapshots),
        host_(host),
        placement_(std::move(placement)),
        first_(first) {}

  void Run(const std::string& peer_host) {
    const MeshCoordinate coordinate{job_.settings.layout, placement_.rank(),
                                    placement_.world_size()};
    const GroupOptions world = WorldOptions(peer_host);
    snapshots_.Begin(placement_, world);
    if (!rank_.IsPlacedFor(coordinate)) {
      Enter(v1::LOADING);
      rank_.TakePlace(coordinate);
    }
    Join(world);
    if (!placement_.save_and_stop()) {
      if (const std::string warning = snapshots_.Arrange(); !warning.empty()) Warn(warning);
      Enter(v1::TRAINING);
    }
    const std::optional<double> validation_loss = ValidateIfDue();
    if (placement_.save_and_stop()) {
      Save(validation_loss);
      return;
    }
    snapshots_.TakeNow();
    if (placement_.hand_over()) {
      snapshots_.AwaitCopy();
      Enter(v1::STANDBY);
      return;
    }
    Announce();
    TakeSteps();
    // The coordinator compares this checkpoint with the original, and ends the job.
    if (rank_.HasReplayed()) {
      Save(std::nullopt);
      return;
    }
    Finish();
  }

  void Enter(v1::Phase phase, const std::string& detail = "") {
    host_.UpdateProgress([&](v1::Progress& progress) {
      if (progress.generation() != placement_.generation()) progress.clear_rendezvous();
      progress.set_generation(placement_.generation());
      progress.set_phase(phase);
      progress.set_has_state(rank_.HasState());
      progress.set_detail(detail);
    });
  }

 private:
  GroupOptions WorldOptions(const std::string& peer_host) const {
    Host* host = &host_;
    return {
        .rank = placement_.rank(),
        .size = placement_.world_size(),
        .device = rank_.device(),
        .host = peer_host,
        .rendezvous = host_.RendezvousOf(placement_.generation()),
        .generation = placement_.generation(),
        .interrupted = [host, generation =
                                  placement_.generation()] { return host->Superseded(generation); },
        .waiting =
            [host](bool waiting) {
              host->UpdateProgress([&](v1::Progress& progress) { progress.set_waiting(waiting); });
            }};
  }

  void Join(const GroupOptions& world) {
    Enter(v1::JOINING);
    rank_.place().Connect(world);
    if (!CatchUp(rank_, pulse_) && !snapshots_.Restore(pulse_)) throw StateLost();
    spdlog::info("rank {} of {} in generation {}, after step {}", placement_.rank(),
                 placement_.world_size(), placement_.generation(), rank_.state().loop().step());
  }

  void Announce() {
    if (placement_.rank() != 0) return;
    if (rank_.state().loop().step() == 0 &&
        rank_.state().findings().predictions.batches().empty()) {
      v1::JournalEntry entry = NewEntry();
      entry.set_reading(job_.dataset.reading);
      host_.Record(entry);
      for (const std::string& text : job_.warnings) Warn(text);
      for (const std::string& text : WarningsFor(job_.settings, rank_.device())) Warn(text);
    }
    // Such a job is under way, so this can't wait for a first step.
    if (first_ && !job_.reading_change.empty()) Warn(job_.reading_change);
  }

  void TakeSteps() {
    StragglerWatch stragglers;
    Seconds stood_still{};
    StepSpeeds speeds(placement_.world_size());
    while (!rank_.state().StepsAreDone() && !rank_.HasReplayed()) {
      pulse_();
      StepProfile profile(rank_);
      SaveVote vote = saver_.Vote();
      vote.snapshot = snapshots_.IsReady();
      const StepOutcome outcome =
          TakeStep(rank_, speeds, vote, std::exchange(stood_still, {}), pulse_);
      if (!rank_.state().loop().has_unvalidated()) Record(outcome.metrics);
      const std::optional<double> validation_loss = ValidateIfDue();
      profile.Gather();
      if (const auto text = stragglers.Add(outcome.rank_seconds, outcome.rank_tokens)) Warn(*text);
      if (outcome.vote.snapshot && !rank_.state().StepsAreDone()) stood_still += snapshots_.Take();
      if (saver_.IsDue(outcome) && !rank_.HasReplayed()) {
        stood_still += Save(validation_loss);
        Enter(v1::TRAINING);
      }
    }
  }

  // Returns the loss, if there was a validation and that is finite.
  std::optional<double> ValidateIfDue() {
    if (!rank_.state().loop().has_unvalidated()) return std::nullopt;
    const v1::StepMetrics row = rank_.state().CommitValidation(
        Validate(job_, rank_.place(), rank_.model(), pulse_, job_.settings.validation.examples));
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

  void Finish() {
    TrainingState& state = rank_.state();
    state.RequireFiniteWeights();
    const at::Tensor kept_weights = state.UploadKeptWeights();
    const Predictor predictor(job_, rank_.model(),
                              TestedExamples(job_.settings.data, job_.dataset));
    const v1::Predictions& found = state.findings().predictions;
    if (!predictor.Done(found)) snapshots_.TakeNow();
    while (!predictor.Done(found)) {
      Enter(v1::FINISHING, predictor.Describe(found));
      {
        const Parameters::Substitution kept = state.ComputeWith(kept_weights);
        state.CommitPredictions(predictor.RunRound(rank_.place(), found, pulse_));
      }
      if (!predictor.Done(found) && saver_.IsDueByClock()) Save(std::nullopt);
    }
    Validation validation;
    if (job_.settings.Trains()) {
      Enter(v1::FINISHING, "validating");
      const Parameters::Substitution kept = state.ComputeWith(kept_weights);
      validation = Validate(job_, rank_.place(), rank_.model(), pulse_);
    }
    Enter(v1::SAVING, "writing the results");
    saver_.Flush();
    v1::JournalEntry entry = NewEntry();
    try {
      auto [result, warning] = MakeResult(rank_, predictor, validation, host_.ResultStore());
      if (!warning.empty()) Warn(warning);
      *entry.mutable_result() = std::move(result);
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

  Rank& rank_;
  const PreparedJob& job_ = rank_.job();
  Saver& saver_;
  Snapshots& snapshots_;
  Host& host_;
  v1::Placement placement_;
  bool first_;  // Of this process.
  Pulse pulse_ = [this] {
    if (host_.Superseded(placement_.generation())) throw Interrupted();
    host_.UpdateProgress(
        [](v1::Progress& progress) { progress.set_work_done(progress.work_done() + 1); });
  };
};

void TrainInEachGeneration(const LocalJob& job, at::Device device, Host& host) {
  const c10::InferenceMode no_autograd;  // Sublayers do their own backward passes.
  Rank rank(job, device);
  Saver saver(rank, host);
  Snapshots snapshots(rank, host);
  host.UpdateProgress([&](v1::Progress& progress) {
    progress.set_phase(v1::STANDBY);
    progress.set_has_state(rank.HasState());
    progress.set_total_steps(job.replay_to.value_or(rank.job().plan.total_steps()));
    progress.set_data_sha256(rank.job().data_sha256);
  });
  bool first = true;
  for (auto placement = host.AwaitPlacement(0); placement;) {
    const int64_t number = placement->generation();
    Generation generation(rank, saver, snapshots, host, *placement, std::exchange(first, false));
    std::optional<std::string> fault;
    try {
      generation.Run(job.peer_host);
    } catch (const Interrupted&) {
      generation.Enter(v1::STANDBY);
      rank.Abandon();
    } catch (const GroupBroken& error) {
      fault = Printable(error.what());
      spdlog::warn("lost contact with a peer after step {}: {}", rank.state().loop().step(),
                   *fault);
      generation.Enter(v1::BROKEN, *fault);
      rank.Abandon();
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
