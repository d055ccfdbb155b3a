#include "worker/trainer/loop/rank.h"

#include <spdlog/spdlog.h>

#include "common/base/text.h"
#include "common/job/layout_keys.h"

namespace muster {
namespace {

void LogSizes(const Rank& rank) {
  const Parameters& parameters = rank.model().parameters;
  double all = 0;
  double trained = 0;
  double held = 0;
  parameters.ForEach([&](const ParameterInfo& info) {
    held += static_cast<double>(info.held.size()) / 1e6;
    all += static_cast<double>(info.size()) / 1e6;
    if (!parameters.IsFixed(info)) trained += static_cast<double>(info.size()) / 1e6;
  });
  const Dataset& dataset = rank.job().dataset;
  spdlog::info("{:.1f}M parameters on {}; {} training, {} validation and {} test examples; {}", all,
               rank.device().str(), rank.job().settings.Trains() ? dataset.parts.train.size() : 0,
               dataset.parts.validation.size(),
               TestedExamples(rank.job().settings.data, dataset).size(),
               Count(rank.job().plan.total_steps(), "step"));
  if (trained < all) spdlog::info("{:.2f}M of them train", trained);
  if (rank.coordinate().HoldsAll()) return;
  const Extent sublayers = rank.place().Sublayers();
  spdlog::info(
      "with parallel: {}, this rank holds {:.1f}M of them, and runs sublayers {} to {} of {}",
      DescribeLayout(rank.coordinate().layout), held, sublayers.begin + 1, sublayers.end,
      rank.model().sublayers.size());
}

}  // namespace

Rank::Rank(const LocalJob& local, at::Device device)
    : local_(local), device_(device), preparation_(PrepareJob(local)) {
  if (!local.settings.layout.Splits()) TakePlace({local.settings.layout, 0, local.most_ranks});
}

void Rank::TakePlace(const MeshCoordinate& coordinate) {
  const bool first = state_ == nullptr;
  state_.reset();  // There may not be room for two.
  place_ = std::make_shared<RankPlace>(coordinate, job().settings.train.SumsByParcel());
  state_ = std::make_unique<TrainingState>(job(), *place_, device_, preparation_.weights);
  LogSizes(*this);
  if (first && local_.from_storage) state_->AdoptFromStorage(local_, preparation_.weights);
  // Another place would need its own part of the weights that aren't state.
  if (!coordinate.layout.Splits() ||
      (job().settings.Trains() && model().parameters.fixed_infos().empty()))
    preparation_.weights.clear();
}

void Rank::Abandon() {
  if (!state_) return;
  place_->Abandon();
  state_->DropGradients();
}

}  // namespace muster
