// How a step is shared out under train.reproducible: anywhere. The job alone decides the parcels
// and the bundles. Who works on which may depend on anything, since that changes no bit.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace muster {

// `tokens` has the longest example first, and a parcel has places in it. There are `count`, unless
// examples are too few, or a parcel would be more than a quarter of a micro-batch.
std::vector<std::vector<size_t>> CutIntoParcels(std::span<const int64_t> tokens, int64_t count,
                                                int64_t micro_batch_tokens);

// A bundle is a run of parcels that would fit a micro-batch. Gives where each starts, then the end.
std::vector<int64_t> CutIntoBundles(std::span<const int64_t> parcel_tokens,
                                    int64_t micro_batch_tokens);

// How fast the ranks of a group have lately been.
class RankSpeeds {
 public:
  explicit RankSpeeds(int ranks) : paces_(ranks, 1) {}

  // Each rank's work, in any one unit, and the time that it was busy.
  void Note(std::span<const double> work, std::span<const double> seconds);
  // Where each rank's run of these items starts, then the end, so that the last is done soonest.
  std::vector<int64_t> Share(std::span<const double> work) const;

 private:
  std::vector<double> paces_;  // Seconds for a unit of work.
  bool measured_ = false;
};

// All ranks meet before the head and after it, so each part is shared out by itself.
struct StepSpeeds {
  explicit StepSpeeds(int ranks) : layers(ranks), head(ranks) {}

  RankSpeeds layers;
  RankSpeeds head;
};

}  // namespace muster
