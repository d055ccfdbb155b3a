#include "worker/trainer/loop/state_shares.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace muster {
namespace {

// What each rank holds of each tensor.
std::vector<std::vector<Box>> HeldByAll(Group& group, std::span<const StateBuffer> state) {
  std::vector<double> own;
  for (const StateBuffer& buffer : state) {
    for (const ParameterInfo& info : buffer.layout) {
      const auto& [rows, columns] = info.held;
      for (const int64_t edge : {rows.begin, rows.end, columns.begin, columns.end})
        own.push_back(static_cast<double>(edge));
    }
  }
  std::vector<std::vector<Box>> held;
  for (const std::vector<double>& row : group.AllGather(own)) {
    const std::vector<int64_t> edges(row.begin(), row.end());
    std::vector<Box>& boxes = held.emplace_back();
    for (size_t i = 0; i < edges.size(); i += 4)
      boxes.push_back({{edges[i], edges[i + 1]}, {edges[i + 2], edges[i + 3]}});
  }
  return held;
}

// A rank's own copy if it has one. Otherwise the holders take turns.
int SourceFor(const std::vector<int>& holders, int rank) {
  return std::ranges::count(holders, rank) > 0 ? rank : holders[rank % holders.size()];
}

void GatherTensor(Group& group, const ScatteredShares& shares,
                  const std::vector<std::vector<Box>>& held, size_t tensor,
                  const ParameterInfo& info, const at::Tensor& flat) {
  std::vector<at::Tensor> outgoing = {at::empty({0}, flat.dtype())};
  Group::Counts sent(group.size());
  Group::Counts received(group.size());
  std::multimap<int, Box> incoming;  // By source, in the order in which that sends them.
  bool travels = false;
  for (int rank = 0; rank < group.size(); ++rank) {
    for (int share = 0; share < std::ssize(shares.layouts); ++share) {
      const ShareLayout& layout = shares.layouts[share];
      const Box part = layout.BoxOf(tensor).Within(held[rank][tensor]);
      if (part.size() == 0) continue;
      const int source = SourceFor(shares.holders[share], rank);
      travels |= source != rank;
      if (source != group.rank()) {
        if (rank != group.rank()) continue;
        incoming.emplace(source, part);
        received[source] += part.size();
        continue;
      }
      const at::Tensor values =
          part.In(layout.In(shares.own.at(share), tensor), layout.BoxOf(tensor));
      if (rank == source) {
        info.In(flat, part).copy_(values);
      } else {
        outgoing.push_back(values.flatten());
        sent[rank] += part.size();
      }
    }
  }
  if (!travels) return;
  const at::Tensor arrived = group.Exchange(at::cat(outgoing), sent, received);
  int64_t next = 0;
  for (const auto& [source, part] : incoming) {
    const at::Tensor place = info.In(flat, part);
    place.copy_(arrived.narrow(0, next, part.size()).view(place.sizes()));
    next += part.size();
  }
}

}  // namespace

ShareLayout::ShareLayout(std::span<const StateBuffer> state, const Partition& partition,
                         const MeshCoordinate& owner) {
  constexpr int64_t kAlignment = 64;
  for (const StateBuffer& buffer : state) {
    for (const ParameterInfo& info : buffer.layout) {
      const Box box = buffer.ShareOf(info, partition.Share(info, owner), owner.rank, owner.ranks);
      pieces_.push_back({&buffer, &info, box, bytes_});
      bytes_ +=
          (box.size() * buffer.flat.element_size() + kAlignment - 1) / kAlignment * kAlignment;
    }
  }
}

void ShareLayout::CopyTo(const at::Tensor& share) const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    if (piece.box.size() > 0) In(share, i).copy_(piece.info->In(piece.buffer->flat, piece.box));
  }
}

at::Tensor ShareLayout::In(const at::Tensor& share, size_t tensor) const {
  const auto& [buffer, info, box, offset] = pieces_[tensor];
  const at::Tensor values = share.narrow(0, offset, box.size() * buffer->flat.element_size())
                                .view(buffer->flat.scalar_type());
  return info->shape.size() == 1 ? values : values.view({box.rows.size(), box.columns.size()});
}

void GatherState(Group& group, const ScatteredShares& shares, std::span<const StateBuffer> state,
                 const Pulse& pulse) {
  const std::vector<std::vector<Box>> held = HeldByAll(group, state);
  size_t tensor = 0;
  for (const StateBuffer& buffer : state) {
    for (const ParameterInfo& info : buffer.layout) {
      GatherTensor(group, shares, held, tensor++, info, buffer.flat);
      pulse();
    }
  }
}

}  // namespace muster
