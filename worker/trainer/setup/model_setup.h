// Makes the model and the optimiser that a job asks for. Errors are kInvalid.
#pragma once

#include <memory>

#include "common/plan/estimate.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

// Of matrix products.
Precision PrecisionOf(const TrainSettings& train, at::Device device);

// Of settings that gain nothing on this device.
std::vector<std::string> WarningsFor(const JobSettings& settings, at::Device device);

// Of a rank that knows only its own device.
Hardware OwnHardware(at::Device device, int ranks);

// What the rank holds in that place, with all its weights zero. Refuses what can't fit.
std::unique_ptr<Model> AllocateModel(const PlannedJob& job, RankPlace& place, at::Device device);
// Gives the chosen weights the values that the job starts with: stored ones, or random ones.
void LoadWeights(const JobSettings& settings, const TensorMap& stored, Parameters& parameters,
                 const Parameters::Choice& which);

std::unique_ptr<Optimizer> MakeOptimizer(const JobSettings& settings, const Parameters& parameters);

}  // namespace muster
