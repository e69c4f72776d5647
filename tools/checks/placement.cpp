// Where a card sits: its PCIe links, and its distance from the process.
#include <fmt/core.h>

#include <algorithm>

#include "tools/checks/checks.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

// The links of a hypervisor's bridges are made up. QEMU, VMware and Hyper-V.
bool is_emulated(const PciFunction& bridge) {
  return bridge.vendor == 0x1b36U || bridge.vendor == 0x15adU || bridge.vendor == 0x1414U;
}

// InfiniBand's rate up to QDR includes its line code.
double data_megabits(const PortFacts& port) {
  const bool coded = port.is(topology::Fabric::kInfiniBand) &&
                     (contains(port.rate, "SDR") || contains(port.rate, "DDR") ||
                      contains(port.rate, "QDR") || contains(port.rate, "X)"));
  return port.megabits * (coded ? 0.8 : 1.0);
}

// The oldest slot that carries `megabits`.
PciLink slot_for(double megabits) {
  PciLink slot{.gigatransfers = 8, .lanes = 16};
  while (slot.megabits() < megabits) {
    slot.gigatransfers *= 2;
  }
  return slot;
}

void check_pcie(const DeviceFacts& device, Report& report) {
  double needed = 0;
  for (const PortFacts& port : device.ports) {
    needed = std::max(needed, port.active() ? data_megabits(port) : 0);
  }
  const PciDevice& card = device.pci;
  if (needed == 0 || device.software()) {
    return;
  }
  if (card.link.megabits() == 0 && card.link.lanes != 0 && card.link.lanes < card.best_link.lanes) {
    report.add(
        {.id = "pcie-link-low",
         .severity = Severity::kWarning,
         .subject = device.name,
         .evidence = fmt::format("Its PCIe link has {} of its {} lanes.", card.link.lanes,
                                 card.best_link.lanes),
         .fix =
             "Move the card to a full slot, and check its riser and the firmware's lane split."});
  } else if (card.link.megabits() == 0) {
    report.skip("pcie-link-low", fmt::format("the PCIe link of {} cannot be read", device.name));
  }
  const PciFunction* slowest = card.link.megabits() > 0 ? &card : nullptr;
  for (const PciFunction& bridge : card.bridges) {
    if (bridge.link.megabits() > 0 && !is_emulated(bridge) &&
        (slowest == nullptr || bridge.link.megabits() < slowest->link.megabits())) {
      slowest = &bridge;
    }
  }
  if (slowest == nullptr || slowest->link.megabits() >= needed) {
    return;
  }
  // Such as one half of a card that has a slot on each socket.
  const bool by_design = slowest == &card && card.link.megabits() == card.best_link.megabits();
  const bool knows_best = card.best_link.megabits() > 0;
  report.add(
      {.id = "pcie-link-low",
       .severity = by_design ? Severity::kInfo : Severity::kWarning,
       .subject = device.name,
       .evidence = fmt::format(
           "{} runs at {}, which carries at most {:.0f} Gb/s for a port of {}.{}",
           slowest == &card ? "Its PCIe link" : "The bridge " + slowest->address + " above it",
           slowest->link.show(), slowest->link.megabits() / 1000, show_rate(needed),
           knows_best ? " The card can do " + card.best_link.show() + "." : ""),
       .fix = by_design
                  ? "None: the card is at its best. If it has a second slot, use both devices."
                  : fmt::format(
                        "Move the card to a {} slot, and check its riser and the "
                        "firmware's lane split.",
                        (card.best_link.megabits() >= needed ? card.best_link : slot_for(needed))
                            .show()),
       .commands = slowest->address.empty()
                       ? std::vector<std::string>()
                       : std::vector{fmt::format("sudo lspci -vv -s {} | grep -E 'LnkCap|LnkSta'",
                                                 shell_word(slowest->address))}});
}

void check_numa(const Case& given, Report& report) {
  const Host& host = given.host;
  const PortFacts* best = given.choice.best();
  if (best == nullptr || host.device_of(*best).pci.node == topology::kUnknownNode) {
    return;
  }
  const PciDevice& card = host.device_of(*best).pci;
  const auto node = host.system.node_cpus.find(card.node);
  const std::string near_list =
      card.cpu_list.empty() && node != host.system.node_cpus.end() ? node->second : card.cpu_list;
  const std::set<unsigned> near = cpus_in(near_list);
  const std::set<unsigned> own = cpus_in(host.process.cpu_list);
  if (near.empty() || own.empty()) {
    report.skip("numa-far", "the process's or the card's CPUs are unknown");
  } else if (std::ranges::none_of(own, [&](unsigned cpu) { return near.contains(cpu); })) {
    report.add({.id = "numa-far",
                .severity = Severity::kWarning,
                .subject = best->name(),
                .evidence = fmt::format("The card is on NUMA node {}, with CPUs {}, but this "
                                        "process is bound to CPUs {}.",
                                        card.node, near_list, host.process.cpu_list),
                .fix = "Run the job on the card's node.",
                .commands = {fmt::format("numactl -N {0} -m {0} PROGRAM", card.node)}});
  }
}

}  // namespace

void check_placement(const Case& given, Report& report) {
  for (const DeviceFacts& device : given.host.devices) {
    check_pcie(device, report);
  }
  check_numa(given, report);
}

}  // namespace adverb::tools
