#pragma once

#include <vector>

#include "link/link.hpp"
#include "os/network.hpp"

namespace adverb::tcp {

/// Names the way of a connection by the interface that holds its local address.
[[nodiscard]] link::Route describe_route(const os::SocketAddress& local,
                                         const os::SocketAddress& remote,
                                         const std::vector<os::InterfaceAddress>& interfaces);

}  // namespace adverb::tcp
