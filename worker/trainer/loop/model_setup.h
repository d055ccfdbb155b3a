// Makes the model and the optimiser that a job asks for. Errors are kInvalid.
#pragma once

#include <memory>

#include "common/plan/estimate.h"
#include "proto/job.pb.h"
#include "worker/trainer/optim/optimizer.h"
#include "worker/trainer/parallel/rank_place.h"
#include "worker/trainer/weights/pretrained.h"

namespace muster {

// Of matrix products.
Precision PrecisionOf(const TrainSettings& train, at::Device device);

// Of a rank that knows only its own device.
Hardware OwnHardware(at::Device device, int ranks);

// What the place's coordinate holds, with all its weights zero. Refuses what can't fit.
std::unique_ptr<Model> AllocateModel(const PlannedJob& job, RankPlace& place, at::Device device);
// Gives the fixed weights their values, and the others too if training starts here.
void LoadWeights(const JobSettings& settings, const Pretrained& pretrained, bool only_fixed,
                 const Parameters& parameters);

std::unique_ptr<Optimizer> MakeOptimizer(const JobSettings& settings, const Parameters& parameters);

}  // namespace muster
