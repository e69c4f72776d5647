#include "tools/topo/layout.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace adverb::tools {
namespace {

Part card_of(const DeviceFacts& device) {
  Part card{.kind = Part::Kind::kCard,
            .name = device.name,
            .model = device.software() ? "software" : device.model,
            .pci = device.pci};
  const auto active = std::ranges::find_if(device.ports, &PortFacts::active);
  card.active = active != device.ports.end();
  if (card.active) {
    card.link = active->kind();
  } else if (!device.ports.empty()) {
    card.link = fmt::format("{}, {}", device.ports[0].fabric_name(), device.ports[0].state_name());
  }
  return card;
}

}  // namespace

std::vector<const Part*> Layout::all(Part::Kind kind) const {
  std::vector<const Part*> found;
  for (const Part& part : parts) {
    if (part.kind == kind) {
      found.push_back(&part);
    }
  }
  return found;
}

Nearest Layout::nearest(const Part& gpu) const {
  std::vector<const Part*> cards = all(Part::Kind::kCard);
  if (std::ranges::any_of(cards, &Part::active)) {
    std::erase_if(cards, [](const Part* card) { return !card->active; });
  }
  // Within one class, the card that shares more of the way down is nearer.
  const auto distance = [&](const Part* card) {
    return std::pair(closeness(gpu.pci, card->pci), SIZE_MAX - shared_bridges(gpu.pci, card->pci));
  };
  std::ranges::stable_sort(cards, {}, distance);
  Nearest result;
  for (const Part* card : cards) {
    if (distance(card) == distance(cards[0]) && distance(card).first != Closeness::kUnknown) {
      result.cards.push_back(card->name);
      result.closeness = distance(card).first;
    }
  }
  return result;
}

Layout layout_of(const Host& host) {
  Layout layout{.node_cpus = host.system.node_cpus};
  for (const GpuFacts& gpu : host.gpus) {
    layout.parts.push_back({.kind = Part::Kind::kGpu,
                            .name = fmt::format("GPU{}", layout.parts.size()),
                            .model = gpu.model,
                            .pci = gpu.pci});
  }
  for (const DeviceFacts& device : host.devices) {
    layout.parts.push_back(card_of(device));
  }
  for (const PciDevice& card : host.idle_cards) {
    layout.parts.push_back({.kind = Part::Kind::kIdleCard, .name = card.address, .pci = card});
  }
  const std::size_t nodes = layout.node_cpus.size();
  for (Part& part : layout.parts) {
    PciDevice& pci = part.pci;
    if (pci.node != topology::kUnknownNode) {
      layout.node_cpus.emplace(pci.node, pci.cpu_list);
    }
    if (!pci.host_bridge.empty()) {
      // Real slots lie below a root port, and real firmware says which socket that is on.
      layout.flat =
          layout.flat || pci.bridges.empty() || (pci.node == topology::kUnknownNode && nodes > 1);
      if (pci.node == topology::kUnknownNode && nodes == 1) {
        pci.node = host.system.node_cpus.begin()->first;
      }
    }
  }
  return layout;
}

}  // namespace adverb::tools
