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
bool HasOwnFirstRows(const Replica& replica) { return replica.swap && replica.loop.step() == 0; }

std::vector<double> StandingOf(const Replica& replica) {
  const bool compared =
      replica.has_state && HasOwnFirstRows(replica) && !replica.coordinate().InLockstep();
  return {
      replica.has_state ? static_cast<double>(replica.loop.step()) : -1,
      replica.loop.has_unvalidated() ? 0.0 : 1.0,
      static_cast<double>(replica.findings.predictions.batches_size()),
      static_cast<double>(replica.findings.trace.size()),
      compared ? static_cast<double>(Fingerprint(replica.model->parameters.weights()) >> 11) : 0,
      replica.has_state && replica.prepared ? 1.0 : 0.0,
      static_cast<double>(std::stoull(replica.data_sha256.substr(0, 13), nullptr, 16))};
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

void TakeLoop(Replica& replica, Group& group, int from, bool lacks_buffers) {
  const auto from_there = [&](auto message) {
    Check(message.ParseFromString(
        group.AllGatherBytes(group.rank() == from ? message.SerializeAsString() : "")[from]));
    return message;
  };
  const v1::LoopState loop = from_there(replica.loop);
  Findings findings{from_there(replica.findings.predictions),
                    group.AllGatherBytes(group.rank() == from ? replica.findings.trace : "")[from]};
  // A rank that lacks no buffers is whole again before any more can fail.
  if (lacks_buffers) {
    replica.has_state = false;
  } else if (replica.loop.step() < loop.step()) {
    replica.ApplyUpdate();
    spdlog::info("finished step {}, as rank {} had", loop.step(), from);
  }
  replica.AdoptLoop(loop);
  replica.findings = std::move(findings);
  if (!lacks_buffers) replica.KeepWeightsIfBest();
}

void TakeBuffers(Replica& replica, const std::vector<int>& suppliers, const Pulse& pulse) {
  const MeshCoordinate& coordinate = replica.coordinate();
  for (int copy = 0; copy < coordinate.replicas(); ++copy) {
    const int rank = coordinate.RankAt(copy, coordinate.stage(), coordinate.tensor_rank());
    if (suppliers[rank] == rank) continue;
    std::vector<at::Tensor> buffers;
    for (const StateBuffer& buffer : replica.State()) buffers.push_back(buffer.flat);
    SupplyState(replica.place->mesh().peers(), buffers,
                suppliers[rank] / coordinate.layout.replica_size(), !replica.has_state, pulse);
    break;
  }
  if (replica.has_state) return;
  replica.AdoptBuffers();
  replica.has_state = true;
  spdlog::info("took the state of step {} from rank {}", replica.loop.step(),
               suppliers[coordinate.rank]);
}

void MatchEmbeddingCopies(const Replica& replica, const Pulse& pulse) {
  Group& holders = replica.place->mesh().embedding();
  const Parameters& parameters = replica.model->parameters;
  for (const ParameterInfo& info : parameters.infos()) {
    if (info.group == ParameterGroup::kEmbedding && holders.size() > 1)
      SupplyState(holders, std::array{info.Place().In(parameters.weights())}, 0, holders.rank() > 0,
                  pulse);
  }
}

}  // namespace

bool CatchUp(Replica& replica, Group& group, const Pulse& pulse) {
  const RankTable table = group.AllGather(StandingOf(replica));
  RequireSameData(table);
  const auto progress = [](const std::vector<double>& row) {
    return std::vector(row.begin(), row.begin() + kFirstWeights);
  };
  const auto latest = std::ranges::max_element(table, {}, progress);
  const double step = (*latest)[kStep];
  const std::vector<int> suppliers = FindSuppliers(table, replica.coordinate(), step);
  if (step < 0 || suppliers.empty()) return false;

  const bool lacks_buffers = suppliers[group.rank()] != group.rank();
  if (progress(std::ranges::min(table, {}, progress)) != progress(*latest)) {
    TakeLoop(replica, group, static_cast<int>(latest - table.begin()), lacks_buffers);
  } else if (lacks_buffers) {
    replica.has_state = false;
  }
  if (std::exchange(replica.prepared, std::nullopt)) replica.model->parameters.ReplaceGradients();
  TakeBuffers(replica, suppliers, pulse);
  if (HasOwnFirstRows(replica)) MatchEmbeddingCopies(replica, pulse);
  return true;
}

}  // namespace muster
