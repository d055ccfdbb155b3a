#include "common/plan/hardware.h"

#include <algorithm>
#include <map>

namespace muster {
namespace {

struct Offer {
  const v1::Node* node = nullptr;
  double memory = 0;
  double host_memory = 0;
};

std::vector<Offer> OffersFor(const ResourceSettings& resources, std::span<const v1::Node> nodes,
                             bool gpu) {
  std::map<std::string, int> sharers;  // By machine.
  std::vector<Offer> offers;
  for (const v1::Node& node : nodes) {
    const auto has = [&](const std::string& label) {
      return std::ranges::count(node.labels(), label) > 0;
    };
    if (node.state() == v1::LOST || (node.platform().device_kind() != "cpu") != gpu ||
        !std::ranges::all_of(resources.labels, has))
      continue;
    const v1::Health& health = node.health();
    for (int slot = 0; slot < std::min(node.slots(), 1024); ++slot) {
      const uint64_t card = slot < health.gpus_size() ? health.gpus(slot).memory_bytes() : 0;
      if (card < resources.gpu_memory) continue;
      // What each has once this slot is taken too.
      const double host = static_cast<double>(health.memory_bytes()) / ++sharers[node.machine()];
      const double memory = gpu ? static_cast<double>(card) : host;
      if (memory > 0) offers.push_back({&node, memory, host});
    }
  }
  std::ranges::stable_sort(offers, std::greater(), &Offer::memory);
  return offers;
}

}  // namespace

std::optional<Hardware> HardwareFor(const ResourceSettings& resources,
                                    std::span<const v1::Node> nodes) {
  const auto ranks = static_cast<size_t>(resources.min_ranks);
  const std::vector<Offer> gpus = OffersFor(resources, nodes, /*gpu=*/true);
  const std::vector<Offer> cpus = OffersFor(resources, nodes, /*gpu=*/false);
  const bool gpu = gpus.size() >= std::min(ranks, cpus.size()) && !gpus.empty();
  std::vector<Offer> offers = gpu ? gpus : cpus;
  if (offers.empty()) return std::nullopt;
  offers.resize(std::min(offers.size(), ranks));
  Hardware hardware{.ranks = static_cast<int>(ranks), .gpu = gpu, .memory = offers.back().memory};
  if (gpu) {
    hardware.host_memory = std::ranges::min(offers, {}, &Offer::host_memory).host_memory;
  } else {
    hardware.speed = kAssumedThreadSpeed * std::max(offers.back().node->platform().threads(), 1);
  }
  const v1::Node& first = *offers[0].node;
  for (const Offer& offer : offers) {
    hardware.price +=
        offer.node->price() / offer.node->slots() / static_cast<double>(offers.size());
    if (offer.node->machine() != first.machine())
      hardware.far_nodes = {first.name(), offer.node->name()};
  }
  if (hardware.far_nodes.empty() && offers.size() == ranks) hardware.network = kLocalNetwork;
  return hardware;
}

}  // namespace muster
