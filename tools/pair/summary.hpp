// What one host tells the other of itself.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "perf/pattern.hpp"
#include "tools/host/choice.hpp"

namespace adverb::tools {

/// The server is the side that listens.
using perf::Side;

inline constexpr std::array kSides{Side::kServer, Side::kClient};

/// One for each side.
template <class Value>
struct Both {
  [[nodiscard]] Value& operator[](Side side) { return side == Side::kServer ? server : client; }
  [[nodiscard]] const Value& operator[](Side side) const {
    return side == Side::kServer ? server : client;
  }

  Value server{};
  Value client{};
};

/// Twice as many as the largest machines have, virtual functions aside.
inline constexpr std::size_t kMostPorts = 32;
/// The trials that may run side by side.
inline constexpr std::uint32_t kMostLanes = 8;

/// The variables that set a library's traffic class.
inline constexpr std::array kClassVariables{"ADVERB_TRAFFIC_CLASS", "NCCL_IB_TC",
                                            "UCX_IB_TRAFFIC_CLASS"};

/// A usable port, with the GIDs and partitions that the settings leave it. Unknown is 0 or empty.
struct PortSummary {
  /// "mlx5_0:1".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] bool is(topology::Fabric kind) const { return fabric == kind; }

  std::string device;
  std::uint8_t number = 1;
  topology::Fabric fabric = topology::Fabric::kInfiniBand;
  std::string model;
  std::string interface;
  std::uint32_t megabits = 0;  ///< Per second.
  std::uint32_t mtu = 0;
  bool emulated = false;  ///< Its rate is only that of its interface.
  bool roce_v1 = false;
  bool roce_v2 = false;
  std::vector<topology::Address> gids;
  std::vector<std::uint16_t> pkeys;
  std::optional<std::uint8_t> forced_class;
};

struct Summary {
  std::string name;
  std::string boot_id;
  std::vector<PortSummary> ports;  ///< In the order of their names.
  std::uint32_t ports_left_out = 0;
  std::string why_no_port;
  std::uint32_t demanded_mtu = 0;
  std::uint32_t lanes = 1;  ///< The trials at once that its locked-memory limit has room for.
  std::vector<std::string> addresses;  ///< Those that another host should not have.
  std::vector<std::string> ipoib;      ///< Each mode and MTU in use: "datagram with MTU 2044".
  std::array<std::optional<std::uint8_t>, kClassVariables.size()> classes;
};

using Hosts = Both<Summary>;

[[nodiscard]] Summary summarize(const Host& host, const Choice& choice, std::string boot_id);

/// Gives the hosts short names that differ.
void tell_apart(Hosts& hosts);

/// Whether both sides run on one kernel.
[[nodiscard]] bool one_machine(const Hosts& hosts);

}  // namespace adverb::tools
