#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/host/tree.hpp"
#include "topology/numa.hpp"

namespace adverb::tools {

inline constexpr std::uint64_t kMellanox = 0x15b3;

struct PciLink {
  /// What it carries after its line code, per second; 0 if that is unknown.
  [[nodiscard]] double megabits() const;
  /// "Gen4 x16".
  [[nodiscard]] std::string show() const;

  double gigatransfers = 0;
  std::uint64_t lanes = 0;
};

/// A card, a GPU or a bridge.
struct PciFunction {
  std::string address;  ///< "0000:3b:00.0", if the tree says so.
  std::string path;     ///< Its folder, resolved.
  std::optional<std::uint64_t> vendor;
  PciLink link;
  PciLink best_link;
  /// A bridge's ACS control word, 0 if it has none. Read only above GPUs and their cards, and only
  /// root can.
  std::optional<std::uint16_t> acs;
};

struct PciDevice : PciFunction {
  std::vector<PciFunction> bridges;  ///< From the root port down.
  std::string host_bridge;           ///< "pci0000:3a".
  std::optional<std::uint64_t> product;
  std::string driver;
  int node = topology::kUnknownNode;
  std::string cpu_list;  ///< The CPUs near it.
  std::string iommu;     ///< Its group's type, such as "DMA-FQ" or "identity".
  bool virtual_function = false;
};

/// Reads the device that `path` leads to. The result's path is empty if there is none.
[[nodiscard]] PciDevice read_pci_device(const Tree& tree, const std::string& path);
void read_acs(const Tree& tree, PciDevice& device);

/// What lies between two devices, nearest first.
enum class Closeness { kOneSwitch, kSwitches, kHostBridge, kOneNode, kAcrossNodes, kUnknown };

[[nodiscard]] Closeness closeness(const PciDevice& first, const PciDevice& second);
/// As `nvidia-smi topo` has them: "PIX", "PXB", "PHB", "NODE", "SYS"; or "?".
[[nodiscard]] const char* name_of(Closeness closeness);
/// How many bridges lie above both.
[[nodiscard]] std::size_t shared_bridges(const PciDevice& first, const PciDevice& second);

}  // namespace adverb::tools
