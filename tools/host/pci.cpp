#include "tools/host/pci.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

// From the PCIe specification, as linux/pci_regs.h has them.
constexpr std::size_t kFirstExtendedCapability = 0x100;
constexpr std::uint32_t kAcsCapability = 0x000d;
constexpr std::size_t kConfigSize = 4096;

bool is_address(std::string_view name) {
  return std::ranges::count(name, ':') == 2 && name.size() >= 12 && name[name.size() - 2] == '.';
}

PciLink read_link(const Tree& tree, const std::string& prefix) {
  constexpr std::uint64_t kWidestLink = 32;  // A device that does not answer reads as 63 or 255.
  const std::uint64_t lanes = tree.number(prefix + "_link_width").value_or(0);
  return {leading_fraction(tree.read(prefix + "_link_speed").bytes),
          lanes <= kWidestLink ? lanes : 0};
}

PciFunction read_function(const Tree& tree, const std::string& path) {
  const std::string name = base_name(path);
  return {.address = is_address(name) ? name : "",
          .path = path,
          .vendor = tree.number(path + "/vendor"),
          .link = read_link(tree, path + "/current"),
          .best_link = read_link(tree, path + "/max")};
}

std::optional<std::uint16_t> acs_control(const std::string& config) {
  if (config.size() < kFirstExtendedCapability) {
    return std::nullopt;
  }
  const auto half = [&](std::size_t at) {
    return static_cast<std::uint16_t>((config[at] & 0xff) | (config[at + 1] & 0xff) << 8);
  };
  std::size_t at = kFirstExtendedCapability;
  // A broken list may loop.
  for (std::size_t step = 0;
       step < kConfigSize / 8 && at >= kFirstExtendedCapability && at + 8 <= config.size();
       ++step) {
    if (half(at) == kAcsCapability) {
      return half(at + 6);
    }
    at = half(at + 2) >> 4 & ~3U;
  }
  return 0;
}

}  // namespace

double PciLink::megabits() const {
  const double payload = gigatransfers < 8 ? 8.0 / 10 : 128.0 / 130;
  return gigatransfers * 1000 * static_cast<double>(lanes) * payload;
}

std::string PciLink::show() const {
  constexpr std::array kSpeeds{2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  const auto* speed = std::ranges::find(kSpeeds, gigatransfers);
  return speed != kSpeeds.end() ? fmt::format("Gen{} x{}", speed - kSpeeds.begin() + 1, lanes)
                                : fmt::format("{} GT/s x{}", gigatransfers, lanes);
}

PciDevice read_pci_device(const Tree& tree, const std::string& path) {
  const std::string folder = tree.resolve(path);
  if (folder.empty()) {
    return {};
  }
  PciDevice device{read_function(tree, folder)};
  std::string above;
  for (const std::string_view name : split(folder, "/")) {
    above.append("/").append(name);
    if (name.starts_with("pci") && contains(name, ":") && device.host_bridge.empty()) {
      device.host_bridge = name;
    } else if (is_address(name) && above != folder) {
      device.bridges.push_back(read_function(tree, above));
    }
  }
  device.product = tree.number(folder + "/device");
  device.driver = tree.link_name(folder + "/driver");
  if (const auto node = tree.number(folder + "/numa_node"); node && *node < INT16_MAX) {
    device.node = static_cast<int>(*node);
  }
  device.cpu_list = tree.text(folder + "/local_cpulist").value_or("");
  device.iommu = tree.text(folder + "/iommu_group/type").value_or("");
  device.virtual_function = tree.exists(folder + "/physfn");
  return device;
}

void read_acs(const Tree& tree, PciDevice& device) {
  for (PciFunction& bridge : device.bridges) {
    bridge.acs = acs_control(tree.read(bridge.path + "/config").bytes);
  }
}

std::size_t shared_bridges(const PciDevice& first, const PciDevice& second) {
  const auto parted = std::ranges::mismatch(first.bridges, second.bridges, {}, &PciFunction::path,
                                            &PciFunction::path);
  return parted.in1 - first.bridges.begin();
}

Closeness closeness(const PciDevice& first, const PciDevice& second) {
  if (const std::size_t shared = shared_bridges(first, second); shared > 0) {
    // Within one switch, each has only its own downstream port.
    const bool one = std::max(first.bridges.size(), second.bridges.size()) <= shared + 1;
    return one ? Closeness::kOneSwitch : Closeness::kSwitches;
  }
  if (first.node != topology::kUnknownNode && second.node != topology::kUnknownNode &&
      first.node != second.node) {
    return Closeness::kAcrossNodes;
  }
  if (first.host_bridge.empty() || second.host_bridge.empty()) {
    return Closeness::kUnknown;
  }
  return first.host_bridge == second.host_bridge ? Closeness::kHostBridge : Closeness::kOneNode;
}

const char* name_of(Closeness closeness) {
  return std::array{"PIX", "PXB", "PHB", "NODE", "SYS", "?"}.at(
      static_cast<std::size_t>(closeness));
}

}  // namespace adverb::tools
