#pragma once

#include <span>
#include <vector>

#include "common/plan/parcels.h"
#include "worker/trainer/parallel/parcel_sum.h"
#include "worker/trainer/setup/prepared_job.h"

namespace muster {

struct ParcelPlan {
  ParcelStep step;
  std::vector<MicroBatch> batches;  // This rank's, one for each round. Any may be empty.
  std::vector<double> in_layers;  // These two are each rank's multiplications in the forward pass.
  std::vector<double> in_head;
};

// Shares a step's parcels, and any blocks of the head that aren't sharded, by the ranks' speeds.
// Those must be the same on every rank.
ParcelPlan PlanParcels(const PreparedJob& job, const MeshCoordinate& coordinate,
                       std::span<const ExampleId> examples, const StepSpeeds& speeds);

}  // namespace muster
