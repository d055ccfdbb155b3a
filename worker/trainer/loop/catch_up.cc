#include "worker/trainer/loop/catch_up.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "common/base/error.h"
#include "worker/trainer/kernels/reductions.h"
#include "worker/trainer/parallel/whole_state.h"

namespace muster {
namespace {

// A rank's row. A step comes first, then its validation, then its findings, so rows compare as
// states do.
enum Standing : uint8_t {
  kStep,
  kValidated,
  kPredictions,
  kTrace,
  kFirstWeights,
  kPrepared,
  kData
};

// Each rank computes a swapped vocabulary's first rows itself, and processors round differently.
bool HasOwnFirstRows(const Rank& rank) {
  return rank.job().swap && rank.state().loop().step() == 0;
}

std::vector<double> StandingOf(const Rank& rank) {
  const bool compared = rank.HasState() && HasOwnFirstRows(rank) && !rank.coordinate().InLockstep();
  return {rank.HasState() ? static_cast<double>(rank.state().loop().step()) : -1,
          rank.state().loop().has_unvalidated() ? 0.0 : 1.0,
          static_cast<double>(rank.state().findings().predictions.batches_size()),
          static_cast<double>(rank.state().findings().trace.size()),
          compared ? static_cast<double>(Fingerprint(rank.model().parameters.weights()) >> 11) : 0,
          rank.state().CanFinishStep() ? 1.0 : 0.0,
          static_cast<double>(std::stoull(rank.job().data_sha256.substr(0, 13), nullptr, 16))};
}

// A coordinator finds this out sooner, and replaces the odd rank. This is for runs that have none.
void RequireSameData(const RankTable& table) {
  for (size_t rank = 1; rank < table.size(); ++rank) {
    if (table[rank][kData] != table[0][kData])
      FailInvalid(
          "rank {} has other examples than rank 0; give every rank the same job, files and build",
          rank);
  }
}

// For each rank, one that holds its part at `step`, or can finish that step alone: itself, if its
// own will do. Empty if a part is lost.
std::vector<int> FindSuppliers(const RankTable& table, const MeshCoordinate& coordinate,
                               double step) {
  const auto holds = [&](int rank) {
    return table[rank][kStep] == step || table[rank][kStep] + table[rank][kPrepared] == step;
  };
  const int parts = coordinate.InLockstep() ? coordinate.ranks : coordinate.layout.replica_size();
  std::vector<int> suppliers;
  for (int rank = 0; rank < coordinate.ranks; ++rank) {
    int first = rank % parts;
    while (first < coordinate.ranks && !holds(first)) first += parts;
    if (first >= coordinate.ranks) return {};
    const bool alike = step > 0 || table[rank][kFirstWeights] == table[first][kFirstWeights];
    suppliers.push_back(holds(rank) && alike ? rank : first);
  }
  return suppliers;
}

// Among the ranks that hold this one's part, if any of them needs it.
void SupplyBuffers(const Rank& rank, std::span<const StateBuffer> state,
                   const std::vector<int>& suppliers, const Pulse& pulse) {
  const MeshCoordinate& own = rank.coordinate();
  for (int replica = 0; replica < own.replicas(); ++replica) {
    const int peer = own.RankAt(replica, own.stage(), own.tensor_rank());
    if (suppliers[peer] == peer) continue;
    std::vector<at::Tensor> buffers;
    for (const StateBuffer& buffer : state) buffers.push_back(buffer.flat);
    SupplyState(rank.place().mesh().peers(), buffers, suppliers[peer] / own.layout.replica_size(),
                suppliers[own.rank] != own.rank, pulse);
    return;
  }
}

void MatchEmbeddingCopies(const Rank& rank, const StateBuffer& weights, const Pulse& pulse) {
  Group& holders = rank.place().mesh().embedding();
  for (const ParameterInfo& info : weights.layout) {
    if (info.group == ParameterGroup::kEmbedding && holders.size() > 1)
      SupplyState(holders, std::array{info.Place().In(weights.flat)}, 0, holders.rank() > 0, pulse);
  }
}

}  // namespace

Progress ProgressFrom(Group& world, int from, const Progress& own) {
  const auto from_there = [&](const std::string& bytes) {
    return world.AllGatherBytes(world.rank() == from ? bytes : "")[from];
  };
  Progress progress;
  Check(progress.loop.ParseFromString(from_there(own.loop.SerializeAsString())));
  Check(progress.findings.predictions.ParseFromString(
      from_there(own.findings.predictions.SerializeAsString())));
  progress.findings.trace = from_there(own.findings.trace);
  return progress;
}

bool CatchUp(Rank& rank, const Pulse& pulse) {
  const RankTable table = rank.world().AllGather(StandingOf(rank));
  RequireSameData(table);
  const auto progress = [](const std::vector<double>& row) {
    return std::vector(row.begin(), row.begin() + kFirstWeights);
  };
  const auto latest = std::ranges::max_element(table, {}, progress);
  const double step = (*latest)[kStep];
  const std::vector<int> suppliers = FindSuppliers(table, rank.coordinate(), step);
  if (step < 0 || suppliers.empty()) return false;

  const int supplier = suppliers[rank.world().rank()];
  const bool lacks_buffers = supplier != rank.world().rank();
  std::optional<Progress> later;
  if (progress(std::ranges::min(table, {}, progress)) != progress(*latest))
    later = ProgressFrom(rank.world(), static_cast<int>(latest - table.begin()),
                         {rank.state().loop(), rank.state().findings()});
  rank.state().AdoptFromPeers(std::move(later), lacks_buffers,
                              [&](std::span<const StateBuffer> buffers) {
                                SupplyBuffers(rank, buffers, suppliers, pulse);
                                if (HasOwnFirstRows(rank))
                                  MatchEmbeddingCopies(rank, buffers[0], pulse);
                              });
  if (lacks_buffers)
    spdlog::info("took the state of step {} from rank {}", rank.state().loop().step(), supplier);
  return true;
}

}  // namespace muster
