// Collectives over the state as a whole. `flat` is laid out as the parameter's buffer is.
#pragma once

#include <functional>
#include <span>

#include "worker/trainer/parallel/rank_place.h"

namespace muster {

// Gives `supplier`'s buffers to the ranks that are `behind`. An exception leaves theirs half
// written, and all others as they were.
void SupplyState(Group& group, std::span<const at::Tensor> buffers, int supplier, bool behind,
                 const std::function<void()>& on_progress);

// Whole rows of a parameter, on rank 0; undefined on the others. If ranks hold the whole model,
// each takes its own, and needs no other. `read` gives a part, perhaps empty, of what this one
// holds.
at::Tensor CollectRows(const RankPlace& place, const ParameterInfo& info, Extent rows,
                       const std::function<at::Tensor(const Box&)>& read);

// Equal on all ranks if and only if the replicas' copies of the weights agree.
uint64_t FingerprintOfCopy(const RankPlace& place, const Parameters& parameters,
                           const at::Tensor& flat);

}  // namespace muster
