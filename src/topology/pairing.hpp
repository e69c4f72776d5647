#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "topology/port.hpp"

namespace adverb::topology {

/// What one side of a connection has.
struct Offer {
  std::vector<Port> ports;         ///< As usable_ports returns them.
  Address control{};               ///< Its end of the control connection.
  std::uint32_t demanded_mtu = 0;  ///< Or 0.
};

/// What one side uses of its offer.
struct End {
  std::size_t port = 0;  ///< An index into the offer's ports.
  Gid gid;
  Pkey pkey;
  Address address{};  ///< Its IP address, on RoCE or for rdmacm.
};

/// One way to join two sides.
struct Pairing {
  End active;
  End passive;
  std::uint32_t mtu = 0;
  bool rdmacm = false;
};

/// The ways to join the side that dialled to the side that listened, best first. Both sides get the
/// same answer. Without `rdmacm`, only iWARP uses it. If there is no way, throws an os::Error.
[[nodiscard]] std::vector<Pairing> pair_ports(const Offer& active, const Offer& passive,
                                              bool rdmacm);

}  // namespace adverb::topology
