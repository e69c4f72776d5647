#pragma once

#include <string>
#include <vector>

#include "link/link.hpp"
#include "os/network.hpp"

namespace adverb::tcp {

/// Names a connection's path by the device through which the kernel sends its packets. With several
/// interfaces on one subnet, that need not be the one that has its local address.
[[nodiscard]] link::Route describe_route(int socket);

/// The same, given that device's name. If it is empty, the interface that has `local` stands in.
[[nodiscard]] link::Route describe_route(const os::SocketAddress& local,
                                         const os::SocketAddress& remote,
                                         const std::vector<os::InterfaceAddress>& interfaces,
                                         const std::string& device = {});

}  // namespace adverb::tcp
