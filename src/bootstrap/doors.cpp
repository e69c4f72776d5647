#include "bootstrap/doors.hpp"

#include <algorithm>

#include "bootstrap/paths.hpp"
#include "bootstrap/resolver.hpp"
#include "bootstrap/socket.hpp"

namespace adverb::bootstrap {
namespace {

bool contains(const Addresses& ips, const os::SocketAddress& ip) {
  return std::ranges::any_of(ips, [&](const auto& other) { return other.same_ip(ip); });
}

}  // namespace

Doors open_doors(const Address& address, const Profile& profile) {
  const std::string& interface = profile.interface;
  const Interfaces all = os::interface_addresses();
  Addresses chosen;
  if (!interface.empty()) {
    chosen = covered_ips({wildcard()}, select_interface(all, interface));
  }
  Addresses asked = address.name.empty() ? address.ips : resolve(address.name, profile.timeout);
  if (asked.empty()) {
    asked = interface.empty() ? Addresses{wildcard()} : chosen;
  }

  Addresses wanted = asked;
  const Addresses covered = covered_ips(asked, all);
  std::ranges::copy_if(chosen, std::back_inserter(wanted),
                       [&](const auto& ip) { return !contains(covered, ip); });

  Doors doors;
  Addresses bound;
  Addresses bound_as_asked;
  std::vector<os::Descriptor> sockets = address.port == 0 && !profile.ports.empty()
                                            ? listen_within(wanted, profile.ports)
                                            : listen_at(wanted, address.port);
  for (os::Descriptor& socket : sockets) {
    bound.push_back(os::SocketAddress::local_end(socket.get()));
    const bool as_asked = contains(asked, bound.back());
    if (as_asked) {
      bound_as_asked.push_back(bound.back());
    }
    doors.all.push_back({.socket = std::move(socket), .streams_only = !as_asked});
  }
  if (bound_as_asked.empty()) {
    throw listen_error(asked.front().with_port(address.port), EADDRNOTAVAIL);
  }
  doors.port = bound.front().port();
  doors.control_ips = covered_ips(bound_as_asked, all);
  doors.stream_ips = covered_ips(bound, all);
  if (!interface.empty()) {
    std::erase_if(doors.stream_ips, [&](const auto& ip) { return !contains(chosen, ip); });
  }
  return doors;
}

}  // namespace adverb::bootstrap
