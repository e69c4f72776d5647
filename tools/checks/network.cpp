// The IP side: subnets, bonds, IPoIB, names, and whatever sends a job over TCP.
#include <fmt/core.h>

#include <algorithm>

#include "bootstrap/interfaces.hpp"
#include "os/error.hpp"
#include "tools/checks/checks.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/host/words.hpp"
#include "topology/list.hpp"

namespace adverb::tools {
namespace {

using topology::Fabric;

template <class Names>
std::string list(const Names& names) {
  return topology::list(names, [](const std::string& name) { return name; });
}

// A GID comes without its netmask, so where no route tells it, 24 bits are assumed.
std::set<Subnet> subnets_of(const PortFacts& port, const InterfaceFacts* interface) {
  if (interface != nullptr && !interface->subnets.empty()) {
    return interface->subnets;
  }
  std::set<Subnet> subnets;
  for (const GidFacts& gid : port.gids.value_or(std::vector<GidFacts>())) {
    if (topology::scope_of(gid.address) == topology::Scope::kIpv4 &&
        gid.interface == port.interface) {
      const auto byte = [&](std::size_t index) { return std::uint32_t{gid.address[12 + index]}; };
      subnets.insert({byte(0) << 24 | byte(1) << 16 | byte(2) << 8, 24});
    }
  }
  return subnets;
}

void check_shared_subnets(const Host& host, Report& report) {
  std::map<Subnet, std::set<std::string>> users;
  for (const PortFacts* port : host.ports()) {
    // Native InfiniBand resolves no IP address.
    if (port->active() && !port->is(Fabric::kInfiniBand) && !port->interface.empty()) {
      for (const Subnet& subnet : subnets_of(*port, host.interface(port->interface))) {
        users[subnet].insert(port->interface);
      }
    }
  }
  for (const auto& [subnet, names] : users) {
    std::vector<std::string> loose;
    for (const std::string& name : names.size() > 1 ? names : std::set<std::string>()) {
      const InterfaceFacts* interface = host.interface(name);
      if (interface == nullptr || !interface->arp_ignore) {
        report.skip("same-subnet-arp", fmt::format("arp_ignore of {} cannot be read", name));
      } else if (interface->arp_ignore == 0U && interface->arp_filter.value_or(0) == 0) {
        loose.push_back(name);
      }
    }
    if (!loose.empty()) {
      report.add({.id = "same-subnet-arp",
                  .severity = Severity::kWarning,
                  .subject = subnet.show(),
                  .evidence = fmt::format("{} are all in this subnet, and arp_ignore is 0 on {}. "
                                          "One card may answer for another, and get its traffic.",
                                          list(names), list(loose)),
                  .fix = "Use a subnet for each card. Or give each a routing table, and set:",
                  .commands = {"sudo sysctl net.ipv4.conf.all.arp_ignore=1",
                               "sudo sysctl net.ipv4.conf.all.arp_announce=2",
                               "sudo sysctl net.ipv4.conf.all.rp_filter=2"}});
    }
  }
}

void check_bond(const InterfaceFacts& interface, Report& report) {
  const Bond& bond = *interface.bond;
  Finding finding{.id = "bond-degraded", .severity = Severity::kWarning, .subject = interface.name};
  const bool lacp = bond.mode == "802.3ad";
  if (!bond.members_down.empty()) {
    finding.evidence = fmt::format("Of its {} members, these are down: {}.", bond.members.size(),
                                   list(bond.members_down));
    finding.fix = "Check their cables and switch ports.";
    finding.commands = {"ethtool " + shell_word(bond.members_down.front())};
  } else if (lacp && bond.aggregated && *bond.aggregated < bond.members.size()) {
    finding.evidence =
        fmt::format("LACP has joined {} of its {} members.", *bond.aggregated, bond.members.size());
    finding.fix = "Put their switch ports into one LACP group.";
    finding.commands = {"cat /proc/net/bonding/*"};
  } else if ((lacp || bond.mode == "balance-xor") && bond.hash.starts_with("layer2")) {
    finding.evidence =
        fmt::format("It hashes by {}, so all traffic to one host may take one member.", bond.hash);
    finding.fix = fmt::format(
        "Hash by ports too, and use at least {0} queue pairs (-q {0}, or "
        "ADVERB_QUEUE_PAIRS={0}).",
        std::max<std::size_t>(bond.members.size(), 2));
    finding.commands = {fmt::format("sudo ip link set {} type bond xmit_hash_policy layer3+4",
                                    shell_word(interface.name))};
  } else {
    return;
  }
  report.add(std::move(finding));
}

void check_bonds(const Host& host, Report& report) {
  const std::vector<const PortFacts*> ports = host.ports();
  for (const InterfaceFacts& interface : host.interfaces) {
    if (interface.bond && std::ranges::any_of(ports, [&](const PortFacts* port) {
          return port->interface == interface.name ||
                 std::ranges::count(interface.bond->members, port->interface) != 0;
        })) {
      check_bond(interface, report);
    }
  }
  for (const PortFacts* port : ports) {
    if (contains(port->device, "_bond_") &&
        std::ranges::none_of(host.interfaces,
                             [](const InterfaceFacts& each) { return each.bond.has_value(); })) {
      report.skip("bond-degraded", fmt::format("the bond of {} cannot be read", port->name()));
    }
  }
}

void check_ipoib(const Host& host, Report& report) {
  std::map<std::string, std::vector<std::string>> modes;
  for (const InterfaceFacts& interface : host.interfaces) {
    if (interface.ipoib && interface.enabled != false && !interface.ipoib_mode.empty()) {
      modes[interface.ipoib_mode].push_back(interface.name);
      constexpr std::uint64_t kLargestDatagram = 4092;
      if (interface.ipoib_mode == "connected" && interface.mtu &&
          *interface.mtu <= kLargestDatagram) {
        report.add({.id = "ipoib-mode",
                    .subject = interface.name,
                    .evidence = fmt::format("It is in connected mode, but its MTU is only {}. That "
                                            "slows TCP, and does not affect RDMA.",
                                            *interface.mtu),
                    .fix = "Use one mode and one MTU on all hosts.",
                    .commands = {
                        fmt::format("sudo ip link set {} mtu 65520", shell_word(interface.name))}});
      }
    }
  }
  if (modes.size() > 1) {
    report.add(
        {.id = "ipoib-mode",
         .subject = "IPoIB",
         .evidence = fmt::format(
             "The interfaces differ in mode. Datagram: {}. Connected: {}. That affects only TCP.",
             list(modes["datagram"]), list(modes["connected"])),
         .fix = "Use one mode and one MTU on all hosts.",
         .commands = {"echo datagram | sudo tee /sys/class/net/ib*/mode"}});
  }
}

void check_host_name(const Host& host, Report& report) {
  const SystemFacts& system = host.system;
  if (!system.host_addresses || system.host_addresses->empty()) {
    report.skip("hostname-loopback", "the name is not in /etc/hosts, and DNS is not asked");
    return;
  }
  const std::string& address = system.host_addresses->front();
  const bool loopback = address.starts_with("127.") || address == "::1";
  const bool foreign = !loopback && host.live && !host.live->addresses.empty() &&
                       std::ranges::find_first_of(*system.host_addresses, host.live->addresses) ==
                           system.host_addresses->end();
  if (loopback || foreign) {
    report.add({.id = "hostname-loopback",
                .severity = host.devices.empty() ? Severity::kInfo : Severity::kWarning,
                .subject = system.host_name,
                .evidence = fmt::format("/etc/hosts gives this host's name {}, which {}. Launchers "
                                        "and Gloo pass that to other hosts; Adverb does not.",
                                        address, loopback ? "is loopback" : "no interface has"),
                .fix = "Give the name an address that other hosts can reach.",
                .commands = {"sudoedit /etc/hosts"},
                .live = foreign});
  }
}

// The names in a variable's list, unless the list excludes them.
std::vector<std::string> chosen_names(const ProcessFacts& process, const char* variable) {
  const std::string value = process.variable(variable);
  const auto words = split(value, ",= ");
  return value.starts_with('^') ? std::vector<std::string>()
                                : std::vector<std::string>(words.begin(), words.end());
}

// The interfaces that ADVERB_INTERFACE selects, unless it only leaves some out.
std::vector<std::string> chosen_by_adverb(const Case& given) {
  const std::string& setting = given.choice.settings.interface;
  if (setting.empty() || setting.starts_with('^')) {
    return {};
  }
  bootstrap::Interfaces all;
  for (const InterfaceFacts& interface : given.host.interfaces) {
    all.push_back({.interface = interface.name});
    for (const Subnet& subnet : interface.subnets) {
      all.push_back(
          {interface.name, os::Subnet::parse(subnet.show()).value_or(os::Subnet()).network});
    }
  }
  std::vector<std::string> names;
  try {
    for (const os::InterfaceAddress& entry : bootstrap::select_interfaces(all, setting)) {
      names.push_back(entry.interface);
    }
  } catch (const os::Error&) {
    // The setting selects none of this host's interfaces.
  }
  return names;
}

void check_local_bridges(const Case& given, Report& report) {
  const Host& host = given.host;
  for (const InterfaceFacts& bridge : host.interfaces) {
    if (!bridge.host_local) {
      continue;
    }
    Finding finding{
        .id = "host-local-interface",
        .subject = bridge.name,
        .evidence =
            "This bridge has no way out of the host, and other hosts may have "
            "the same address on theirs.",
        .fix = "None for Adverb. Keep other libraries off it:",
        .commands = {"export OMPI_MCA_btl_tcp_if_exclude=" + shell_word("lo," + bridge.name)}};
    for (const char* variable :
         {"ADVERB_INTERFACE", "NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "UCX_NET_DEVICES"}) {
      const std::vector<std::string> names = std::string_view(variable) == "ADVERB_INTERFACE"
                                                 ? chosen_by_adverb(given)
                                                 : chosen_names(host.process, variable);
      if (std::ranges::count(names, bridge.name) != 0) {
        finding.severity = Severity::kWarning;
        finding.evidence += fmt::format(" {} names it.", variable);
        finding.fix = "Name an interface that reaches the other hosts, or none.";
        finding.commands = {fmt::format("unset {}", variable)};
      }
    }
    report.add(std::move(finding));
  }
}

// The variables that keep a library off RDMA.
std::vector<std::string> forcing_tcp(const Case& given) {
  const ProcessFacts& process = given.host.process;
  const auto value = [&](const char* name) { return lower(trim(process.variable(name))); };
  const auto is_rdma_transport = [](const std::string& name) {
    return name == "all" || name == "ib" || name.starts_with("rc") || name.starts_with("ud") ||
           name.starts_with("dc");
  };
  const auto is_rdma_port = [](const std::string& name) {
    return name == "all" || contains(name, ":");
  };
  const auto transports = chosen_names(process, "UCX_TLS");
  const auto devices = chosen_names(process, "UCX_NET_DEVICES");
  std::vector<std::string> names;
  for (const auto& [name, forces] :
       {std::pair{"ADVERB_TRANSPORT", given.choice.settings.transport == "tcp"},
        {"NCCL_IB_DISABLE", value("NCCL_IB_DISABLE") == "1"},
        {"NCCL_NET", value("NCCL_NET") == "socket"},
        {"UCX_TLS", std::ranges::count(transports, "tcp") != 0 &&
                        std::ranges::none_of(transports, is_rdma_transport)},
        {"UCX_NET_DEVICES", !devices.empty() && std::ranges::none_of(devices, is_rdma_port)}}) {
    if (forces) {
      names.emplace_back(name);
    }
  }
  return names;
}

void check_fallback(const Case& given, Report& report) {
  const Host& host = given.host;
  if (const PortFacts* best = given.choice.best()) {
    for (const std::string& name : forcing_tcp(given)) {
      report.add(
          {.id = "tcp-fallback",
           .severity = Severity::kWarning,
           .subject = name,
           .evidence = fmt::format("It is \"{}\", so that library uses TCP although {} works.",
                                   host.process.variable(name), best->name()),
           .fix = "Remove it. `adverb watch` shows what a running job uses.",
           .commands = {"unset " + name}});
    }
  } else if (report.count(Severity::kError) > 0 &&
             !(host.devices.empty() && host.idle_cards.empty())) {
    const auto& findings = report.findings();
    report.add(
        {.id = "tcp-fallback",
         .severity = Severity::kWarning,
         .subject = "this host",
         .evidence = "No port is usable, so jobs move their data by TCP, often without a word.",
         .fix = "Mend the errors above. To make Adverb fail instead of falling back:",
         .commands = {"export ADVERB_TRANSPORT=verbs"},
         .live = std::ranges::all_of(findings, [](const Finding& finding) {
           return finding.live || finding.severity != Severity::kError;
         })});
  }
}

}  // namespace

void check_network(const Case& given, Report& report) {
  check_shared_subnets(given.host, report);
  check_bonds(given.host, report);
  check_ipoib(given.host, report);
  check_host_name(given.host, report);
  check_local_bridges(given, report);
  check_fallback(given, report);
}

}  // namespace adverb::tools
