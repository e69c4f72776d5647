#include "topology/selection.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "os/error.hpp"
#include "os/text.hpp"
#include "topology/list.hpp"

namespace adverb::topology {
namespace {

bool is_on(const PortName& name, std::string_view device) {
  return name.device.empty() || name.device == device;
}

std::string show_ports(const std::pair<const std::string, std::uint8_t>& device) {
  const auto& [name, count] = device;
  std::string text = count == 0 ? os::printable(name) : "";
  for (int port = 1; port <= count; ++port) {
    text += fmt::format("{}{}:{}", port > 1 ? ", " : "", os::printable(name), port);
  }
  return text;
}

}  // namespace

bool Selection::allows(std::string_view device, std::uint8_t port) const {
  return names.empty() || excludes != std::ranges::any_of(names, [&](const PortName& name) {
                            return is_on(name, device) && name.port.value_or(port) == port;
                          });
}

bool Selection::allows(std::string_view device) const {
  return names.empty() || excludes != std::ranges::any_of(names, [&](const PortName& name) {
                            return is_on(name, device) && !(excludes && name.port);
                          });
}

void Selection::check(const std::map<std::string, std::uint8_t>& devices) const {
  for (const PortName& name : names) {
    const auto fits = [&](const auto& device) {
      return is_on(name, device.first) && (device.second == 0 || name.port <= device.second);
    };
    if (std::ranges::none_of(devices, fits)) {
      throw os::Error(
          ADV_ERR_NO_TRANSPORT,
          fmt::format("ADVERB_DEVICE {} {}, but this host has: {}. Correct the name.",
                      excludes ? "excludes" : "asks for", name.show(), list(devices, show_ports)));
    }
  }
}

}  // namespace adverb::topology
