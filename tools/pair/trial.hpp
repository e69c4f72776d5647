// A pair of ports, one on each host, and what came of trying it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tools/pair/summary.hpp"

namespace adverb::tools {

/// What keeps two ports apart whatever the cables, from the widest to the narrowest.
enum class Barrier { kFabric, kSubnet, kPartition, kRoceVersion, kNone };

/// The steps of a trial. Connecting includes the library's own read of 8 KiB.
enum class Stage : std::uint8_t { kOpen, kMeet, kConnect, kTransfer, kLoad };

/// "open", "meet", "connect", "transfer" or "load".
[[nodiscard]] const char* name_of(Stage stage);

struct Failure {
  Stage stage = Stage::kOpen;
  Side side = Side::kClient;  ///< Whose reason it is.
  std::string reason;
};

struct Trial {
  [[nodiscard]] bool works() const { return tried && !failure; }
  /// Small packets or messages get through, and larger ones do not.
  [[nodiscard]] bool black_hole() const { return failure && largest != 0; }
  /// Anything at all got through.
  [[nodiscard]] bool reaches() const {
    return tried && (!failure || largest != 0 || failure->stage > Stage::kConnect);
  }
  /// The rate in the slower direction, if both were measured.
  [[nodiscard]] std::optional<double> megabits() const;

  Both<std::size_t> ports;  ///< Indexes into the summaries' ports.
  Barrier barrier = Barrier::kNone;
  bool tried = false;
  std::optional<Failure> failure;
  std::uint32_t largest = 0;  ///< After a failure: the largest size in bytes that passed.
  Both<double> sent;          ///< By each side in Mb/s, or 0.
};

/// Every pair, untried, with the likeliest partners first. Both sides get the same list.
[[nodiscard]] std::vector<Trial> plan_trials(const Hosts& hosts);

[[nodiscard]] const PortSummary& port_of(const Hosts& hosts, const Trial& trial, Side side);
/// "node1 mlx5_0:1 and node2 mlx5_0:1".
[[nodiscard]] std::string name_of(const Hosts& hosts, const Trial& trial);
/// Whether the ports are on Ethernet, and have routable addresses in one subnet.
[[nodiscard]] bool share_ip_subnet(const Hosts& hosts, const Trial& trial);
/// The MTU that the engine takes for the pair, or 0 if it is unknown or has no meaning.
[[nodiscard]] std::uint32_t mtu_of(const Hosts& hosts, const Trial& trial);
/// The slower link's rate in Mb/s, or 0 if it says nothing of what a transfer should reach.
[[nodiscard]] std::uint32_t link_rate_of(const Hosts& hosts, const Trial& trial);

}  // namespace adverb::tools
