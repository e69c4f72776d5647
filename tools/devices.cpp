#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "os/text.hpp"
#include "tools/cli/json.hpp"
#include "tools/commands.hpp"
#include "tools/doctor/printing.hpp"
#include "tools/host/probe.hpp"
#include "tools/host/read.hpp"
#include "tools/host/root.hpp"

namespace adverb::tools {
namespace {

using topology::Fabric;

// Why no program can use the device, or "".
const char* obstacle_text(const Host& host, const DeviceFacts& device) {
  constexpr std::array kTexts{"",
                              "ib_uverbs is not loaded",
                              "its node in /dev/infiniband is missing",
                              "its node cannot be opened",
                              "libibverbs has no provider for it",
                              "it has no reliable connections",
                              "it cannot be opened"};
  return kTexts.at(static_cast<std::size_t>(obstacle_to(host, device)));
}

const Usable* usable(const Choice& choice, const PortFacts& port) {
  const auto found = std::ranges::find(choice.ports, &port, &Usable::port);
  return found != choice.ports.end() ? &*found : nullptr;
}

// The rate of a port without a link means nothing.
std::optional<double> gigabits_of(const PortFacts& port) {
  const bool linked = port.physical ? port.physical == PortFacts::kLinkUp : port.active();
  return linked && port.megabits != 0 ? std::optional(port.megabits / 1000.0) : std::nullopt;
}

std::string shown(const std::string& text) { return text.empty() ? "-" : os::printable(text); }

std::string ports_table(const Terminal& terminal, const Host& host, const Choice& choice) {
  std::vector<std::vector<std::string>> rows{
      {"", "Port", "Fabric", "State", "Gb/s", "MTU", "LID", "Interface", "NUMA"}};
  for (const PortFacts* port : host.ports()) {
    const int node = host.device_of(*port).pci.node;
    const auto gigabits = gigabits_of(*port);
    rows.push_back(
        {port == choice.best() ? "*" : " ", port->name(), port->fabric_name(),
         terminal.paint(port->active() ? Style::kGreen : Style::kYellow, port->state_name()),
         gigabits ? fmt::format("{:g}", *gigabits) : "-",
         port->mtu ? std::to_string(*port->mtu) : "-",
         port->lid && port->active() ? std::to_string(*port->lid) : "-", shown(port->interface),
         node != topology::kUnknownNode ? std::to_string(node) : "-"});
  }
  return table(rows, "llllrrrlr");
}

std::string gids_table(const Host& host, const Choice& choice) {
  std::vector<std::vector<std::string>> rows{{"", "Port", "GID", "Type", "Address", "Interface"}};
  for (const PortFacts* port : host.ports()) {
    const Usable* use = usable(choice, *port);
    for (const GidFacts& gid : port->gids.value_or(std::vector<GidFacts>())) {
      if (!port->is(Fabric::kIwarp)) {
        rows.push_back({use != nullptr && use->gid_index == gid.index ? "+" : " ", port->name(),
                        std::to_string(gid.index),
                        !gid.roce_v2   ? "-"
                        : *gid.roce_v2 ? "v2"
                                       : "v1",
                        topology::to_text(gid.address), shown(gid.interface)});
      }
    }
  }
  return rows.size() > 1 ? "\n" + table(rows, "llr") : "";
}

std::string devices_text(const Terminal& terminal, const Host& host, const Choice& choice) {
  std::string text;
  if (!host.ports().empty()) {
    text = ports_table(terminal, host, choice) + gids_table(host, choice) + "\n";
  }
  for (const DeviceFacts& device : host.devices) {
    if (const std::string why = obstacle_text(host, device); !why.empty()) {
      text += wrap("", fmt::format("{} is unusable: {}.", shown(device.name), why), terminal.width);
    }
  }
  const std::string why = os::printable(choice.why);
  if (choice.ports.empty()) {
    return text + wrap("", "The engine has no RDMA port. " + why + " `adverb doctor` says more.",
                       terminal.width);
  }
  text += wrap("* ", fmt::format("The engine picks {}. {}", choice.best()->name(), why),
               terminal.width);
  const bool marked = std::ranges::any_of(
      choice.ports, [](const Usable& use) { return use.gid_index && use.port->gids; });
  return text + (marked ? "+ The GID that it tries first on each usable port.\n" : "");
}

Json port_json(const Choice& choice, const PortFacts& port) {
  Json gids = Json::array();
  for (const GidFacts& gid : port.gids.value_or(std::vector<GidFacts>())) {
    gids.push_back({{"index", gid.index},
                    {"address", topology::to_text(gid.address)},
                    {"type", gid.roce_v2 ? Json(*gid.roce_v2 ? "RoCE v2" : "RoCE v1") : Json()},
                    {"interface", gid.interface}});
  }
  Json pkeys = Json::array();
  for (const topology::Pkey& pkey : port.pkeys) {
    pkeys.push_back({{"index", pkey.index}, {"key", pkey.key}});
  }
  return {{"port", port.number},
          {"fabric", port.fabric_name()},
          {"state", port.state_name()},
          {"usable", usable(choice, port) != nullptr},
          {"gbit_per_s", or_null(gigabits_of(port))},
          {"mtu", or_null(port.mtu)},
          {"lid", or_null(port.lid)},
          {"interface", port.interface},
          {"gids", gids},
          {"pkeys", pkeys}};
}

Json devices_json(const Host& host, const Choice& choice) {
  Json devices = Json::array();
  for (const DeviceFacts& device : host.devices) {
    Json ports = Json::array();
    for (const PortFacts& port : device.ports) {
      ports.push_back(port_json(choice, port));
    }
    const int node = device.pci.node;
    devices.push_back({{"name", device.name},
                       {"driver", device.driver},
                       {"model", device.model},
                       {"firmware", device.firmware},
                       {"pci_address", device.pci.address},
                       {"numa_node", node != topology::kUnknownNode ? Json(node) : Json()},
                       {"unusable_because", obstacle_text(host, device)},
                       {"ports", ports}});
  }
  return {{"selected", selected_json(choice)}, {"why", choice.why}, {"devices", devices}};
}

}  // namespace

int run_devices(Words words) {
  Arguments arguments("devices [OPTIONS]",
                      "Lists the RDMA ports and their GIDs, and says which the engine picks under "
                      "the ADVERB_* variables, and why.",
                      "  adverb devices\n"
                      "  ADVERB_DEVICE=^mlx5_0 adverb devices     what it picks without mlx5_0\n");
  arguments.flag("--json", "Prints one JSON document.");
  add_root_option(arguments);
  if (!arguments.parse(words)) {
    return 0;
  }
  const Tree tree = open_root(arguments);
  Host host = read_host(tree);
  if (tree.live()) {
    probe_verbs(host);
  }
  const Choice choice = choose(host);
  if (!choice.bad_settings.empty()) {
    throw UsageError(choice.bad_settings.front());
  }
  if (arguments.given("--json")) {
    print_json(devices_json(host, choice));
  } else {
    perf::print_now(devices_text(Terminal::standard_output(), host, choice));
  }
  return 0;
}

}  // namespace adverb::tools
