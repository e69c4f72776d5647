#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>

#include "tools/host/read.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

using topology::Fabric;

std::string device_folder(const std::string& device) {
  return fmt::format("{}/{}", kDevices, device);
}

std::string port_folder(const std::string& device, unsigned port) {
  return fmt::format("{}/ports/{}", device_folder(device), port);
}

// The entries of a folder that are numbers up to `most`.
std::vector<std::uint16_t> numbered(const Tree& tree, const std::string& folder, unsigned most) {
  std::vector<std::uint16_t> numbers;
  for (const std::string& name : tree.list(folder)) {
    if (const auto number = leading_number(name);
        number && *number <= most && name == std::to_string(*number)) {
      numbers.push_back(static_cast<std::uint16_t>(*number));
    }
  }
  return numbers;
}

std::optional<std::vector<GidFacts>> read_gids(const Tree& tree, const PortFacts& port) {
  const std::string folder = port_folder(port.device, port.number);
  std::optional<std::vector<GidFacts>> gids;
  // An address vector has eight bits for the index.
  for (const std::uint16_t index : numbered(tree, folder + "/gids", UINT8_MAX)) {
    GidFacts gid{.index = index};
    const std::string text = tree.text(fmt::format("{}/gids/{}", folder, index)).value_or("");
    if (inet_pton(AF_INET6, text.c_str(), gid.address.data()) != 1) {
      continue;
    }
    if (!gids) {
      gids.emplace();
    }
    // Some drivers give an empty slot the subnet's prefix.
    const bool no_id = std::all_of(gid.address.begin() + 8, gid.address.end(),
                                   [](std::uint8_t byte) { return byte == 0; });
    if (no_id && (gid.address[0] == 0 || !gid.routable() || !port.is(Fabric::kRoce))) {
      continue;
    }
    if (port.is(Fabric::kRoce)) {
      if (const auto type = tree.text(fmt::format("{}/gid_attrs/types/{}", folder, index))) {
        gid.roce_v2 = contains(*type, "v2");
      }
    }
    if (!port.is(Fabric::kInfiniBand)) {
      gid.interface = tree.text(fmt::format("{}/gid_attrs/ndevs/{}", folder, index)).value_or("");
    }
    gids->push_back(gid);
  }
  return gids;
}

std::vector<topology::Pkey> read_pkeys(const Tree& tree, const std::string& folder) {
  std::vector<topology::Pkey> pkeys;
  for (const std::uint16_t index : numbered(tree, folder, UINT16_MAX)) {
    const auto key = tree.number(fmt::format("{}/{}", folder, index)).value_or(0);
    if (const topology::Pkey pkey{static_cast<std::uint16_t>(key), index}; pkey.partition() != 0) {
      pkeys.push_back(pkey);
    }
  }
  return pkeys;
}

std::string find_interface(const Tree& tree, const PortFacts& port) {
  std::string found;
  for (const GidFacts& gid : port.gids.value_or(std::vector<GidFacts>())) {
    if (!gid.interface.empty() && gid.routable()) {
      return gid.interface;
    }
    found = found.empty() ? gid.interface : found;
  }
  const std::string device = device_folder(port.device);
  if (found.empty()) {
    found = tree.text(device + "/parent").value_or("");  // Soft-RoCE.
  }
  for (const std::string& name : tree.list(device + "/device/net")) {
    const auto place = tree.number(fmt::format("{}/device/net/{}/dev_port", device, name));
    if (found.empty() && place.value_or(0) + 1 == port.number) {
      found = name;
    }
  }
  return found;
}

PortFacts read_port(const Tree& tree, const DeviceFacts& device, std::uint8_t number) {
  const std::string folder = port_folder(device.name, number);
  PortFacts port{.device = device.name, .number = number};
  const auto layer = tree.text(folder + "/link_layer");
  port.fabric = device.node_type == DeviceFacts::kRnic ? Fabric::kIwarp
                : layer == "Ethernet"                  ? Fabric::kRoce
                                                       : Fabric::kInfiniBand;
  port.foreign = layer == "Unknown" && !port.is(Fabric::kIwarp);
  port.state = tree.number(folder + "/state");
  port.physical = tree.number(folder + "/phys_state");
  port.rate = tree.text(folder + "/rate").value_or("");
  port.megabits = static_cast<std::uint32_t>(leading_fraction(port.rate) * 1000);
  port.gids = read_gids(tree, port);
  port.interface = find_interface(tree, port);
  port.counters = read_counters(tree, device.name, number);
  if (port.is(Fabric::kInfiniBand)) {
    port.lid = tree.number(folder + "/lid");
    port.sm_lid = tree.number(folder + "/sm_lid");
    if (port.active()) {
      port.pkeys = read_pkeys(tree, folder + "/pkeys");
    }
  } else {
    // NVIDIA's own driver writes "Global tclass=106".
    const std::string text =
        tree.text(fmt::format("{}/tc/{}/traffic_class", device_folder(device.name), number))
            .value_or("");
    const std::string_view line = std::string_view(text).substr(0, text.find('\n'));
    port.traffic_class =
        leading_number(line.starts_with("Global tclass=") ? line.substr(line.find('=') + 1) : line);
  }
  return port;
}

std::string driver_of(const Tree& tree, const DeviceFacts& device) {
  const std::string folder = device_folder(device.name);
  const std::string description = tree.text(folder + "/node_desc").value_or("");
  // A software device's parent is its interface's card, whose driver says nothing.
  if (tree.exists(folder + "/parent") || description == "rxe") {
    return "rxe";
  }
  return description.starts_with("Software iWARP") ? "siw" : device.pci.driver;
}

// Even if the node's name is unknown, it is missing where there is none at all.
std::optional<bool> has_node(const Tree& tree, const std::string& node) {
  if (!tree.exists("/dev")) {
    return std::nullopt;
  }
  if (!node.empty()) {
    return tree.exists(node);
  }
  const bool any = std::ranges::any_of(tree.list("/dev/infiniband"), [&](const std::string& name) {
    return name.starts_with("uverbs") && tree.exists("/dev/infiniband/" + name);
  });
  return any ? std::nullopt : std::optional(false);
}

}  // namespace

Counters read_counters(const Tree& tree, const std::string& device, unsigned port) {
  Counters counters;
  const std::string folder = port_folder(device, port);
  const bool own = tree.exists(folder + "/hw_counters");
  for (const std::string& place :
       {folder + "/counters", (own ? folder : device_folder(device)) + "/hw_counters"}) {
    for (const std::string& name : tree.list(place)) {
      const auto value = tree.number(fmt::format("{}/{}", place, name));
      if (value && name != "lifespan") {
        counters.emplace(name, *value);
      }
    }
  }
  return counters;
}

std::vector<DeviceFacts> read_devices(const Tree& tree) {
  std::map<std::string, std::string> nodes;
  for (const std::string& name : tree.list("/sys/class/infiniband_verbs")) {
    if (const auto device = tree.text(fmt::format("/sys/class/infiniband_verbs/{}/ibdev", name))) {
      nodes[*device] = "/dev/infiniband/" + name;
    }
  }
  std::vector<DeviceFacts> devices;
  if (!tree.exists(kDevices)) {
    for (const auto& [name, node] : nodes) {
      devices.push_back({.name = name, .node = node, .node_present = has_node(tree, node)});
    }
  }
  for (const std::string& name : tree.list(kDevices)) {
    const std::string folder = device_folder(name);
    if (!tree.exists(folder)) {
      continue;
    }
    DeviceFacts device{.name = name,
                       .node_type = tree.number(folder + "/node_type"),
                       .model = tree.text(folder + "/hca_type").value_or(""),
                       .firmware = tree.text(folder + "/fw_ver").value_or(""),
                       .guid = tree.text(folder + "/node_guid").value_or(""),
                       .pci = read_pci_device(tree, folder + "/device"),
                       .node = nodes[name]};
    device.driver = driver_of(tree, device);
    device.node_present = has_node(tree, device.node);
    for (const std::uint16_t number : numbered(tree, folder + "/ports", UINT8_MAX)) {
      device.ports.push_back(read_port(tree, device, static_cast<std::uint8_t>(number)));
    }
    if (!device.node_type && std::ranges::any_of(device.ports, &PortFacts::foreign)) {
      device.node_type = DeviceFacts::kUnspecified;
    }
    devices.push_back(std::move(device));
  }
  return devices;
}

void read_growth(const Tree& tree, double seconds, Host& host) {
  for (DeviceFacts& device : host.devices) {
    for (PortFacts& port : device.ports) {
      Growth& growth = port.growth.emplace(Growth{.seconds = seconds});
      for (const auto& [name, value] : read_counters(tree, device.name, port.number)) {
        if (const auto old = port.counters.find(name);
            old != port.counters.end() && value > old->second) {
          growth.counters[name] = value - old->second;
        }
      }
      if (port.is(Fabric::kRoce) && port.active()) {
        // A new address is no fault; one that is gone from its slot is.
        const auto now = read_gids(tree, port);
        growth.gids_changed =
            port.gids && now && std::ranges::any_of(*port.gids, [&](const GidFacts& gid) {
              return std::ranges::find(*now, gid) == now->end();
            });
      }
    }
  }
}

}  // namespace adverb::tools
