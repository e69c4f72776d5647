// Reads a host's files into facts. A snapshot holds whatever these functions touch.
#pragma once

#include <string>
#include <vector>

#include "tools/host/facts.hpp"
#include "tools/host/tree.hpp"

namespace adverb::tools {

inline constexpr const char* kDevices = "/sys/class/infiniband";

/// All that files can tell.
[[nodiscard]] Host read_host(const Tree& tree);

/// Looks at the ports again, `seconds` after `host` was read, and notes their growth.
void read_growth(const Tree& tree, double seconds, Host& host);

// The parts of read_host.
[[nodiscard]] std::vector<DeviceFacts> read_devices(const Tree& tree);
[[nodiscard]] Counters read_counters(const Tree& tree, const std::string& device, unsigned port);
/// Those in sysfs, and those that the devices' ports name.
[[nodiscard]] std::vector<InterfaceFacts> read_interfaces(const Tree& tree,
                                                          const std::vector<DeviceFacts>& devices);
[[nodiscard]] ProcessFacts read_process(const Tree& tree);
[[nodiscard]] SystemFacts read_system(const Tree& tree);

}  // namespace adverb::tools
