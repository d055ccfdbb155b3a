#include "worker/trainer/parallel/whole_state.h"

#include <ATen/ops/empty_like.h>

#include <cstring>

#include "common/base/hash.h"
#include "worker/trainer/kernels/reductions.h"

namespace muster {

void SupplyState(Group& group, std::span<const at::Tensor> buffers, int supplier, bool behind,
                 const std::function<void()>& on_progress) {
  for (const at::Tensor& buffer : buffers) {
    if (buffer.numel() == 0) continue;
    for (const at::Tensor& piece : buffer.split(int64_t{1} << 22)) {
      // Receivers get a tensor of their own, which an abandoned collective is welcome to keep.
      const at::Tensor carrier = group.rank() == supplier
                                     ? piece.to(group.device())
                                     : at::empty_like(piece, at::device(group.device()));
      group.Broadcast(carrier, supplier);
      if (behind) piece.copy_(carrier);
      on_progress();
    }
  }
  group.Confirm();
}

at::Tensor CollectRows(const RankPlace& place, const ParameterInfo& info, Extent rows,
                       const std::function<at::Tensor(const Box&)>& read) {
  const Box wanted{rows, info.Whole().columns};
  if (place.coordinate().HoldsAll()) return read(wanted);
  Group& world = place.mesh().world();
  const auto part_of = [&](int rank) { return place.ShareOf(info, rank).Within(wanted); };
  Group::Counts sent(world.size());
  Group::Counts received(world.size());
  sent[0] = part_of(world.rank()).size();
  for (int rank = 0; world.rank() == 0 && rank < world.size(); ++rank)
    received[rank] = part_of(rank).size();
  const at::Tensor own = read(sent[0] == 0 ? Box{} : part_of(world.rank())).flatten();
  const at::Tensor parts = world.Exchange(own.to(world.device()), sent, received);
  if (world.rank() != 0) return {};

  std::vector<int64_t> shape = info.shape;
  shape[0] = rows.size();
  at::Tensor whole = parts.new_empty(shape);
  int rank = 0;
  for (const at::Tensor& part : parts.split_with_sizes(received)) {
    if (const Box box = part_of(rank++); box.size() > 0) {
      const at::Tensor place = box.In(whole, wanted);
      place.copy_(part.view_as(place));
    }
  }
  return whole;
}

uint64_t FingerprintOfCopy(const RankPlace& place, const Parameters& parameters,
                           const at::Tensor& flat) {
  const MeshCoordinate& coordinate = place.coordinate();
  if (coordinate.HoldsAll()) return Fingerprint(flat);
  // Of what every replica owns, and of what only this one does.
  uint64_t copied = 0;
  uint64_t unique = 0;
  for (const ParameterInfo& info : parameters.infos()) {
    if (info.owned.size() == 0) continue;
    const Sharding level = info.IsOfVocabulary() ? Sharding::kVocabulary : Sharding::kOptimizer;
    uint64_t& hash = coordinate.shard() >= level ? unique : copied;
    hash = HashWords({hash, Fingerprint(info.In(flat, info.owned))});
  }
  std::array hashes = {copied, unique};
  const std::vector<std::string> all = place.mesh().world().AllGatherBytes(
      {reinterpret_cast<const char*>(hashes.data()), sizeof hashes},
      Group::Counts(coordinate.ranks, sizeof hashes));
  copied = unique = 0;
  for (MeshCoordinate other{coordinate.layout, 0, coordinate.ranks}; other.rank < other.ranks;
       ++other.rank) {
    std::memcpy(hashes.data(), all[other.rank].data(), sizeof hashes);
    if (other.replica() == coordinate.replica()) copied = HashWords({copied, hashes[0]});
    unique = HashWords({unique, hashes[1]});
  }
  return HashWords({copied, unique});
}

}  // namespace muster
