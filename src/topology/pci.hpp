#pragma once

#include <string>
#include <string_view>

namespace adverb::topology {

/// Farther than any two devices under one host bridge, but still near.
inline constexpr int kUnknownDistance = 100;
inline constexpr int kAcrossHostBridges = 200;

/// The number of steps through the PCIe tree between two folders under /sys/devices, or one of the
/// constants above.
[[nodiscard]] int pci_distance(std::string_view one, std::string_view other) noexcept;

/// The folder that a link in sysfs leads to. Empty if there is none.
[[nodiscard]] std::string pci_path_of_link(const std::string& link);
/// That of the device with an address such as "0000:3B:00.0". The same.
[[nodiscard]] std::string pci_path_of_address(std::string address);

}  // namespace adverb::topology
