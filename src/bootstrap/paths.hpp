#pragma once

// Which addresses to offer and to dial. These functions are pure.

#include <string>
#include <vector>

#include "bootstrap/address.hpp"

namespace adverb::bootstrap {

using Interfaces = std::vector<os::InterfaceAddress>;

/// One way to reach a listener.
struct Path {
  os::SocketAddress to;
  os::SocketAddress from;  ///< Empty for the kernel's choice.

  bool operator==(const Path&) const = default;
};

/// The entries of the interface `name`, or all if it is empty. Throws an os::Error
/// (ADV_ERR_BAD_SETTING) if it has none.
[[nodiscard]] Interfaces select_interface(Interfaces all, const std::string& name);

/// The IPs at which sockets bound to `bound` are reached, with link-local ones only from
/// interfaces that have no other. The IPv6 wildcard covers IPv4 too.
[[nodiscard]] Addresses covered_ips(const Addresses& bound, const Interfaces& interfaces);

/// The paths to the listener of an opaque address, best first.
[[nodiscard]] std::vector<Path> control_paths(const Address& address, bool same_host,
                                              const Interfaces& local);

/// Whether a connection with `ip` stays on this host. A peer's host hash is only its word.
[[nodiscard]] bool is_this_host(const os::SocketAddress& ip, const Interfaces& local);

/// The paths to the resume door of a peer that was first met at `met`, best first.
[[nodiscard]] std::vector<Path> door_paths(const Address& door, const os::SocketAddress& met,
                                           bool same_host, const Interfaces& local);

/// The paths to those `offered` IPs of a listener whose control connection ends at `control`.
/// With `bind`, each starts at one of the addresses in `local`.
[[nodiscard]] std::vector<Path> stream_paths(Addresses offered, const os::SocketAddress& control,
                                             bool same_host, const Interfaces& local, bool bind);

}  // namespace adverb::bootstrap
