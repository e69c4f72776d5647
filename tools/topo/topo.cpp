#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/host/read.hpp"
#include "tools/host/root.hpp"
#include "tools/topo/printing.hpp"

namespace adverb::tools {
namespace {

Json distance_json(Closeness distance) {
  return distance != Closeness::kUnknown ? Json(name_of(distance)) : Json();
}

Json part_json(const Layout& layout, const Part& part) {
  const PciDevice& pci = part.pci;
  Json bridges = Json::array();
  for (const PciFunction& bridge : pci.bridges) {
    bridges.push_back(bridge.address);
  }
  Json distances = Json::object();
  for (const Part& other : layout.parts) {
    if (&other != &part && other.kind != Part::Kind::kIdleCard) {
      distances[other.name] = distance_json(closeness(pci, other.pci));
    }
  }
  Json result{{"name", part.name},
              {"model", part.model},
              {"pci_address", pci.address},
              {"pcie_link", pci.link.megabits() > 0 ? Json(pci.link.show()) : Json()},
              {"numa_node", pci.node != topology::kUnknownNode ? Json(pci.node) : Json()},
              {"host_bridge", pci.host_bridge},
              {"bridges", bridges},
              {"distances", distances}};
  if (part.kind == Part::Kind::kGpu) {
    const Nearest nearest = layout.nearest(part);
    result["nearest_cards"] = nearest.cards;
    result["nearest_distance"] = distance_json(nearest.closeness);
  } else {
    result["active"] = part.active;
  }
  return result;
}

Json layout_json(const Layout& layout) {
  Json nodes = Json::array();
  for (const auto& [number, cpus] : layout.node_cpus) {
    nodes.push_back({{"node", number}, {"cpus", cpus}});
  }
  const auto parts = [&](Part::Kind kind) {
    Json list = Json::array();
    for (const Part* part : layout.all(kind)) {
      list.push_back(part_json(layout, *part));
    }
    return list;
  };
  return {{"numa_nodes", nodes},
          {"gpus", parts(Part::Kind::kGpu)},
          {"cards", parts(Part::Kind::kCard)},
          {"cards_without_device", parts(Part::Kind::kIdleCard)},
          {"flat", layout.flat}};
}

}  // namespace

int run_topo(Words words) {
  Arguments arguments(
      "topo [OPTIONS]",
      "Shows where the RDMA cards, NVIDIA GPUs and CPUs lie, as a tree and a table of PCIe "
      "distances, and names each GPU's nearest card. GPUs are numbered by PCI address, as in "
      "CUDA with CUDA_DEVICE_ORDER=PCI_BUS_ID.",
      "  adverb topo\n"
      "  adverb topo --root node7       a snapshot\n"
      "  adverb topo --json | jq -r '.gpus[0].nearest_cards[0]'\n");
  arguments.flag("--json", "Prints one JSON document.");
  add_root_option(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Layout layout = layout_of(read_host(open_root(arguments)));
  if (arguments.given("--json")) {
    print_json(layout_json(layout));
  } else {
    perf::print_now(layout_text(Terminal::standard_output(), layout));
  }
  return 0;
}

}  // namespace adverb::tools
