#include "tcp/route.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "os/text.hpp"

namespace adverb::tcp {

link::Route describe_route(const os::SocketAddress& local, const os::SocketAddress& remote,
                           const std::vector<os::InterfaceAddress>& interfaces) {
  const auto holder = std::ranges::find_if(interfaces, [&](const os::InterfaceAddress& entry) {
    // Loopback answers for its whole subnet.
    return local.is_loopback()
               ? entry.address.is_loopback()
               : entry.address.same_ip(local) && entry.address.zone() == local.zone();
  });
  const bool found = holder != interfaces.end();
  const std::string device = found ? os::printable(holder->interface) : "unknown";
  return {.device = device,
          .description =
              fmt::format("tcp {} ({}{} to {})", device,
                          found && holder->infiniband ? "IPoIB, " : "", local.ip(), remote.ip())};
}

}  // namespace adverb::tcp
