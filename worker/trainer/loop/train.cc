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
#include "worker/trainer/loop/warnings.h"
#include "worker/trainer/parallel/device.h"

namespace muster {
namespace {

// One rank's part in one generation. Its groups stay open until the next.
class Generation {
 public:
  Generation(Rank& rank, Saver& saver, Host& host, v1::Placement placement, bool first)
      : rank_(rank), saver_(saver), host_(host), placement_(std::move(placement)), first_(first) {}

  void Run(const std::string& peer_host) {
    const MeshCoordinate coordinate{job_.settings.layout, placement_.rank(),
                                    placement_.world_size()};
    if (!rank_.IsPlacedFor(coordinate)) {
      Enter(v1::LOADING);
      rank_.TakePlace(coordinate);
    }
    Join(peer_host);
    if (!placement_.save_and_stop()) Enter(v1::TRAINING);
    const std::optional<double> validation_loss = ValidateIfDue();
    if (placement_.save_and_stop()) {
      Save(validation_loss);
      return;
    }
    Announce();
    TakeSteps();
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
  void Join(const std::string& peer_host) {
    Enter(v1::JOINING);
    Host* host = &host_;
    rank_.place().Connect(
        {.rank = placement_.rank(),
         .size = placement_.world_size(),
         .device = rank_.device(),
         .host = peer_host,
         .rendezvous = host_.RendezvousOf(placement_.generation()),
         .generation = placement_.generation(),
         .interrupted =
             [host, generation = placement_.generation()] { return host->Superseded(generation); },
         .waiting =
             [host](bool waiting) {
               host->UpdateProgress([&](v1::Progress& progress) { progress.set_waiting(waiting); });
             }});
    if (!CatchUp(rank_, pulse_)) throw StateLost();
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
    }
    // Such a job is under way, so this can't wait for a first step.
    if (first_ && !job_.reading_change.empty()) Warn(job_.reading_change);
  }

  void TakeSteps() {
    StragglerWatch stragglers;
    Seconds stood_still{};
    while (!rank_.state().StepsAreDone()) {
      pulse_();
      StepProfile profile(rank_);
      const StepOutcome outcome =
          TakeStep(rank_, saver_.Vote(), std::exchange(stood_still, {}), pulse_);
      if (!rank_.state().loop().has_unvalidated()) Record(outcome.metrics);
      const std::optional<double> validation_loss = ValidateIfDue();
      profile.Gather();
      if (const auto text = stragglers.Add(outcome.rank_seconds, outcome.rank_tokens)) Warn(*text);
      if (saver_.IsDue(outcome)) {
        stood_still = Save(validation_loss);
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
  host.UpdateProgress([&](v1::Progress& progress) {
    progress.set_phase(v1::STANDBY);
    progress.set_has_state(rank.HasState());
    progress.set_total_steps(rank.job().plan.total_steps());
    progress.set_data_sha256(rank.job().data_sha256);
  });
  bool first = true;
  for (auto placement = host.AwaitPlacement(0); placement;) {
    const int64_t number = placement->generation();
    Generation generation(rank, saver, host, *placement, std::exchange(first, false));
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
