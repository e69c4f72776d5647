#include "tools/topo/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "os/text.hpp"
#include "tools/host/words.hpp"
#include "topology/list.hpp"

namespace adverb::tools {
namespace {

using Parts = std::vector<const Part*>;

// In the order of Closeness.
constexpr std::array kMeanings{"through one PCIe switch at most",
                               "through several PCIe switches",
                               "through a host bridge, which is part of a CPU",
                               "between the host bridges of one NUMA node",
                               "between NUMA nodes, the slowest way",
                               "unknown"};

struct Branch {
  Branch& child(const std::string& text) {
    const auto found = std::ranges::find(children, text, &Branch::label);
    return found != children.end() ? *found : children.emplace_back(Branch{.label = text});
  }

  std::string label;
  bool bridge = false;  ///< It is shown only where ways part.
  std::vector<Branch> children;
};

std::string part_text(const Terminal& terminal, const Part& part) {
  const PciDevice& pci = part.pci;
  const bool idle = part.kind == Part::Kind::kIdleCard;
  std::string text = terminal.paint(Style::kBold, idle ? "card" : os::printable(part.name));
  for (const std::string& detail : {pci.address, pci.link.megabits() > 0 ? pci.link.show() : "",
                                    part.model, idle ? "no RDMA device" : part.link}) {
    text += detail.empty() ? "" : "  " + os::printable(detail);
  }
  return text;
}

void add_part(const Terminal& terminal, const Part& part, Branch& node) {
  Branch* branch = &node;
  if (!part.pci.host_bridge.empty()) {
    branch = &branch->child("host bridge " + os::printable(part.pci.host_bridge.substr(3)));
  }
  // Below the root port, a switch's upstream and downstream ports take turns.
  bool upstream = false;
  for (const PciFunction& bridge : part.pci.bridges) {
    branch = &branch->child((upstream ? "switch " : "port ") + os::printable(bridge.address));
    branch->bridge = true;
    upstream = !upstream;
  }
  branch->children.push_back({.label = part_text(terminal, part)});
}

// `lead` starts its line, and `rest` those below it.
std::string branch_text(const Branch& branch, const std::string& lead, const std::string& rest,
                        std::size_t width) {
  if (branch.bridge && branch.children.size() == 1) {
    return branch_text(branch.children[0], lead, rest, width);
  }
  constexpr std::size_t kLeastRoom = 30;
  const std::string lines =
      wrap("", branch.label, std::max(width, rest.size() + kLeastRoom) - rest.size(), 2);
  std::string text;
  for (const std::string_view line : split(lines, "\n")) {
    text.append(text.empty() ? lead : rest).append(line.substr(0, line.find_last_not_of(' ') + 1));
    text += '\n';
  }
  for (const Branch& child : branch.children) {
    const bool last = &child == &branch.children.back();
    text += branch_text(child, rest + (last ? "`- " : "|- "), rest + (last ? "   " : "|  "), width);
  }
  return text;
}

// Some machines number their CPUs 0,2,4 and so on, so the list needs places to break.
std::string cpus_text(std::string_view list) {
  const auto ranges = split(list, ",");
  return ranges.empty() ? "no known CPUs" : "CPUs " + topology::list(ranges, os::printable);
}

std::string tree_text(const Terminal& terminal, const Layout& layout) {
  Parts parts;
  for (const Part& part : layout.parts) {
    parts.push_back(&part);
  }
  std::ranges::stable_sort(parts, {}, [](const Part* part) { return part->pci.path; });
  std::map<int, Branch> nodes;
  Branch unplaced{.label = "NUMA node unknown"};
  Branch outside{.label = "Not on the PCIe bus"};
  for (const Part* part : parts) {
    add_part(terminal, *part,
             part->pci.node != topology::kUnknownNode                     ? nodes[part->pci.node]
             : part->pci.host_bridge.empty() && part->pci.address.empty() ? outside
                                                                          : unplaced);
  }
  std::string text;
  for (const auto& [number, cpus] : layout.node_cpus) {
    Branch& node = nodes[number];
    node.label = fmt::format("NUMA node {}: {}", number, cpus_text(cpus));
    // A GPU's memory may come as many nodes that have nothing else.
    text += cpus.empty() && node.children.empty() ? "" : branch_text(node, "", "", terminal.width);
  }
  for (const Branch* branch : {&unplaced, &outside}) {
    text += branch->children.empty() ? "" : branch_text(*branch, "", "", terminal.width);
  }
  return text;
}

std::string block_text(const Terminal& terminal, const Parts& rows, const Parts& columns,
                       std::set<Closeness>& used) {
  std::vector<std::vector<std::string>> cells{{"", "NUMA"}};
  for (const Part* column : columns) {
    cells[0].push_back(os::printable(column->name));
  }
  for (const Part* row : rows) {
    const int node = row->pci.node;
    auto& line = cells.emplace_back(std::vector<std::string>{
        os::printable(row->name), node != topology::kUnknownNode ? std::to_string(node) : "?"});
    for (const Part* column : columns) {
      if (row == column) {
        line.emplace_back("-");
        continue;
      }
      const Closeness distance = *used.insert(closeness(row->pci, column->pci)).first;
      line.emplace_back(distance <= Closeness::kSwitches
                            ? terminal.paint(Style::kGreen, name_of(distance))
                            : name_of(distance));
    }
  }
  return table(cells);
}

// Everything against the GPUs, or without GPUs the cards against each other, in as many blocks as
// the width demands.
std::string distances_text(const Terminal& terminal, const Layout& layout) {
  const Parts gpus = layout.all(Part::Kind::kGpu);
  Parts rows = gpus;
  std::ranges::copy(layout.all(Part::Kind::kCard), std::back_inserter(rows));
  if (rows.size() < 2) {
    return "";
  }
  const auto room_for = [](const Part* part) {
    return std::max(width_of(os::printable(part->name)), std::string_view("NODE").size()) + 2;
  };
  const std::size_t margin =
      room_for(*std::ranges::max_element(rows, {}, room_for)) + std::string_view("NUMA").size();
  std::vector<Parts> blocks;
  std::size_t taken = terminal.width;
  for (const Part* column : gpus.empty() ? rows : gpus) {
    if (taken + room_for(column) > terminal.width) {
      blocks.emplace_back();
      taken = margin;
    }
    blocks.back().push_back(column);
    taken += room_for(column);
  }
  std::string text;
  std::set<Closeness> used;
  for (const Parts& columns : blocks) {
    text += "\n" + block_text(terminal, rows, columns, used);
  }
  text += "\n";
  for (std::size_t index = 0; index < kMeanings.size(); ++index) {
    if (const auto distance = static_cast<Closeness>(index);
        distance != Closeness::kUnknown || used.contains(distance)) {
      text += fmt::format("  {:<6}{}\n", name_of(distance), kMeanings[index]);
    }
  }
  return layout.flat ? text + "\n" +
                           wrap("",
                                "The tree looks like a virtual machine's, which may hide the real "
                                "distances.",
                                terminal.width)
                     : text;
}

std::string nearest_text(const Terminal& terminal, const Layout& layout) {
  const Parts gpus = layout.all(Part::Kind::kGpu);
  const Parts cards = layout.all(Part::Kind::kCard);
  if (cards.empty()) {
    return "\nThere is no RDMA device. `adverb doctor` says more.\n";
  }
  std::string text;
  if (!gpus.empty()) {
    text = fmt::format("\nThe nearest {}card:\n",
                       std::ranges::any_of(cards, &Part::active) ? "active " : "");
  }
  for (const Part* gpu : gpus) {
    const Nearest nearest = layout.nearest(*gpu);
    text += wrap(fmt::format("  {:<{}}  ", gpu->name, gpus.back()->name.size()),
                 nearest.cards.empty()
                     ? "unknown"
                     : fmt::format("{} ({})", topology::list(nearest.cards, os::printable),
                                   name_of(nearest.closeness)),
                 terminal.width);
  }
  return text;
}

}  // namespace

std::string layout_text(const Terminal& terminal, const Layout& layout) {
  const std::string text = tree_text(terminal, layout) + distances_text(terminal, layout) +
                           nearest_text(terminal, layout);
  return text.substr(text.starts_with('\n') ? 1 : 0);
}

}  // namespace adverb::tools
