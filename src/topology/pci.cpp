#include "topology/pci.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>

namespace adverb::topology {
namespace {

std::string_view take_folder(std::string_view& path) {
  const std::string_view folder = path.substr(0, path.find('/'));
  path.remove_prefix(std::min(path.size(), folder.size() + 1));
  return folder;
}

// Takes all up to a folder such as "pci0000:3a", and gives that. Empty if there is none.
std::string_view take_host_bridge(std::string_view& path) {
  while (!path.empty()) {
    const std::string_view folder = take_folder(path);
    if (folder.starts_with("pci") && folder.find(':') != std::string_view::npos) {
      return folder;
    }
  }
  return {};
}

}  // namespace

int pci_distance(std::string_view one, std::string_view other) noexcept {
  const std::string_view bridge = take_host_bridge(one);
  const std::string_view other_bridge = take_host_bridge(other);
  if (bridge.empty() || other_bridge.empty()) {
    return kUnknownDistance;
  }
  if (bridge != other_bridge) {
    return kAcrossHostBridges;
  }
  int steps = 0;
  while (!one.empty() || !other.empty()) {
    const std::string_view mine = take_folder(one);
    const std::string_view theirs = take_folder(other);
    if (steps > 0 || mine != theirs) {
      steps += int{!mine.empty()} + int{!theirs.empty()};
    }
  }
  return steps;
}

std::string pci_path_of_link(const std::string& link) {
  std::array<char, PATH_MAX> path{};
  return realpath(link.c_str(), path.data()) != nullptr ? path.data() : "";
}

std::string pci_path_of_address(std::string address) {
  for (char& digit : address) {
    digit = digit >= 'A' && digit <= 'F' ? static_cast<char>(digit - 'A' + 'a') : digit;
  }
  return address.empty() ? "" : pci_path_of_link("/sys/bus/pci/devices/" + address);
}

}  // namespace adverb::topology
