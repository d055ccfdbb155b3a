#include "common/plan/parcels.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

#include "common/plan/workload.h"

namespace muster {
namespace {

using Parcel = std::vector<size_t>;

}  // namespace

std::vector<Parcel> CutIntoParcels(std::span<const int64_t> tokens, int64_t count,
                                   int64_t micro_batch_tokens) {
  std::vector<Parcel> parcels(1, Parcel(tokens.size()));
  std::iota(parcels[0].begin(), parcels[0].end(), 0);
  const auto split_each = [&](const auto& count_for) {
    for (const Parcel& whole : std::exchange(parcels, {}))
      std::ranges::move(
          SplitEvenly(tokens, whole, std::min<int64_t>(count_for(whole), std::ssize(whole))),
          std::back_inserter(parcels));
  };
  // Ranks get runs of parcels, so halves are made even first, and then their halves.
  for (int64_t factor = 2; count > 1; ++factor) {
    for (; count % factor == 0; count /= factor) split_each([&](const Parcel&) { return factor; });
  }
  split_each([&](const Parcel& parcel) {
    int64_t sum = 0;
    for (const size_t place : parcel) sum += tokens[place];
    return (4 * sum + micro_batch_tokens - 1) / micro_batch_tokens;
  });
  return parcels;
}

std::vector<int64_t> CutIntoBundles(std::span<const int64_t> parcel_tokens,
                                    int64_t micro_batch_tokens) {
  std::vector<int64_t> cuts;
  int64_t room = 0;
  for (int64_t i = 0; i < std::ssize(parcel_tokens); room -= parcel_tokens[i++]) {
    if (parcel_tokens[i] <= room) continue;
    cuts.push_back(i);
    room = micro_batch_tokens;
  }
  cuts.push_back(std::ssize(parcel_tokens));
  return cuts;
}

void RankSpeeds::Note(std::span<const double> work, std::span<const double> seconds) {
  for (size_t rank = 0; rank < paces_.size(); ++rank) {
    // One that got no work is soon tried again.
    const double pace =
        work[rank] == 0 ? paces_[rank] / 2 : std::max(seconds[rank], 1e-9) / work[rank];
    // A small change is likely to be noise, and a large one to last.
    const bool small = std::abs(std::log(pace / paces_[rank])) < 0.25;
    paces_[rank] = measured_ ? std::lerp(paces_[rank], pace, small ? 0.25 : 0.75) : pace;
  }
  measured_ = true;
}

std::vector<int64_t> RankSpeeds::Share(std::span<const double> work) const {
  const auto cuts_within = [&](double seconds) {
    std::vector<int64_t> cuts = {0};
    for (const double pace : paces_) {
      int64_t end = cuts.back();
      for (double left = seconds / pace; end < std::ssize(work) && work[end] <= left; ++end)
        left -= work[end];
      cuts.push_back(end);
    }
    return cuts;
  };
  double too_few = 0;
  double enough = 2 * std::accumulate(work.begin(), work.end(), 0.0) * std::ranges::min(paces_);
  for (int halvings = 0; halvings < 32; ++halvings) {
    const double middle = (too_few + enough) / 2;
    (cuts_within(middle).back() == std::ssize(work) ? enough : too_few) = middle;
  }
  return cuts_within(enough);
}

}  // namespace muster
