#include "tools/host/facts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "os/text.hpp"

namespace adverb::tools {

std::string GidFacts::show() const {
  const char* type = !roce_v2 ? "" : *roce_v2 ? "RoCE v2, " : "RoCE v1, ";
  return fmt::format("{} ({}{})", index, type, topology::to_text(address));
}

bool GidFacts::routable() const {
  return topology::scope_of(address) != topology::Scope::kLinkLocal;
}

std::string PortFacts::name() const { return fmt::format("{}:{}", os::printable(device), number); }

const char* PortFacts::state_name() const {
  constexpr std::array kNames{"unknown", "down", "initializing", "armed", "active"};
  return kNames[state < kNames.size() ? state.value_or(0) : 0];
}

std::string PortFacts::kind() const {
  const std::string text = fabric_name();
  return megabits != 0 && physical.value_or(kLinkUp) == kLinkUp ? text + ", " + show_rate(megabits)
                                                                : text;
}

const GidFacts* PortFacts::gid(std::uint64_t index) const {
  if (!gids) {
    return nullptr;
  }
  const auto found = std::ranges::find(*gids, index, &GidFacts::index);
  return found != gids->end() ? &*found : nullptr;
}

std::string Subnet::show() const {
  return fmt::format("{}.{}.{}.{}/{}", address >> 24, address >> 16 & 0xff, address >> 8 & 0xff,
                     address & 0xff, bits);
}

std::string ProcessFacts::variable(const std::string& name) const {
  const auto found = environment.find(name);
  return found != environment.end() ? found->second : "";
}

const InterfaceFacts* Host::interface(const std::string& name) const {
  const auto found = std::ranges::find(interfaces, name, &InterfaceFacts::name);
  return found != interfaces.end() ? &*found : nullptr;
}

const DeviceFacts& Host::device_of(const PortFacts& port) const {
  return *std::ranges::find(devices, port.device, &DeviceFacts::name);
}

std::vector<const PortFacts*> Host::ports() const {
  std::vector<const PortFacts*> all;
  for (const DeviceFacts& device : devices) {
    for (const PortFacts& port : device.ports) {
      all.push_back(&port);
    }
  }
  return all;
}

std::string show_rate(double megabits) { return fmt::format("{:.4g} Gb/s", megabits / 1000); }

}  // namespace adverb::tools
