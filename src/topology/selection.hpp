#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/text.hpp"

namespace adverb::topology {

/// "mlx5_0:1", "mlx5_0" for all its ports, or ":1" for that port of every device.
struct PortName {
  [[nodiscard]] std::string show() const {
    std::string text = os::printable(device);
    return port ? text.append(":").append(std::to_string(*port)) : text;
  }

  std::string device;
  std::optional<std::uint8_t> port;
};

/// The ports that ADVERB_DEVICE allows. With no names, all.
struct Selection {
  [[nodiscard]] bool allows(std::string_view device, std::uint8_t port) const;
  /// Whether it may allow any of the device's ports.
  [[nodiscard]] bool allows(std::string_view device) const;
  /// As the setting takes it.
  [[nodiscard]] std::string show() const {
    std::string text = excludes ? "^" : "";
    for (const PortName& name : names) {
      text.append(&name == names.data() ? "" : ",").append(name.show());
    }
    return names.empty() ? "auto" : text;
  }

  /// Throws an os::Error if a name fits none of `devices`, which gives each one's count of ports,
  /// or 0 where that is unknown.
  void check(const std::map<std::string, std::uint8_t>& devices) const;

  std::vector<PortName> names;
  bool excludes = false;  ///< It allows all but those named.
};

}  // namespace adverb::topology
