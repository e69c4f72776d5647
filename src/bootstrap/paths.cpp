#include "bootstrap/paths.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

bool is_neighbour(const os::InterfaceAddress& own, const os::SocketAddress& ip) {
  return own.address.same_ip(ip, own.prefix_bits);
}

bool is_own(const Interfaces& local, const os::SocketAddress& ip) {
  return std::ranges::any_of(local, [&](const auto& own) { return own.address.same_ip(ip); });
}

// The kernel would take the unspecified address for loopback.
bool is_unicast(const os::SocketAddress& ip) {
  const auto within = [&](const char* network, unsigned bits) {
    return ip.same_ip(os::SocketAddress::parse(network).value(), bits);
  };
  return !ip.is_wildcard() && !within("224.0.0.0", 4) && !within("ff00::", 8);
}

// A zone means nothing on another host, so a link-local address is tried on every link.
void add_paths(std::vector<Path>& paths, const os::SocketAddress& to, const Interfaces& local) {
  if (!to.is_link_local()) {
    paths.push_back({.to = to});
    return;
  }
  for (const os::InterfaceAddress& own : local) {
    if (own.address.is_link_local()) {
      paths.push_back({.to = to.with_zone(own.address.zone())});
    }
  }
}

std::vector<Path> bound_paths(const Addresses& targets, const Interfaces& local) {
  std::vector<Path> direct;
  std::vector<Path> routed;
  for (const os::SocketAddress& to : targets) {
    for (const os::InterfaceAddress& own : local) {
      const os::SocketAddress& from = own.address;
      if (is_neighbour(own, to)) {
        direct.push_back({.to = to.with_zone(from.zone()), .from = from});
      } else if (from.family() == to.family() && !from.is_loopback() && !from.is_link_local() &&
                 !to.is_link_local()) {
        routed.push_back({.to = to, .from = from});
      }
    }
  }
  // The destination picks the interface, so only a neighbour is sure to be reached through it.
  return direct.empty() ? routed : direct;
}

}  // namespace

Interfaces select_interface(Interfaces all, const std::string& name) {
  if (name.empty()) {
    return all;
  }
  std::set<std::string> names;
  for (const os::InterfaceAddress& entry : all) {
    names.insert(os::printable(entry.interface));
  }
  std::erase_if(all, [&](const auto& entry) { return entry.interface != name; });
  if (all.empty()) {
    throw os::Error(ADV_ERR_BAD_SETTING,
                    fmt::format("ADVERB_INTERFACE: no interface \"{}\" is up with an IP address. "
                                "This host has: {}.",
                                os::printable(name), fmt::join(names, ", ")));
  }
  return all;
}

Addresses covered_ips(const Addresses& bound, const Interfaces& interfaces) {
  const auto is_spare = [&](const os::InterfaceAddress& entry) {
    return entry.address.is_link_local() && std::ranges::any_of(interfaces, [&](const auto& other) {
             return other.interface == entry.interface && !other.address.is_link_local();
           });
  };
  Addresses ips;
  for (const os::SocketAddress& socket : bound) {
    if (!socket.is_wildcard()) {
      ips.push_back(socket);
      continue;
    }
    for (const os::InterfaceAddress& entry : interfaces) {
      if ((socket.family() == AF_INET6 || entry.address.family() == AF_INET) && !is_spare(entry)) {
        ips.push_back(entry.address);
      }
    }
  }
  return ips;
}

std::vector<Path> control_paths(const Address& address, bool same_host, const Interfaces& local) {
  // From another host, an address of this one leads astray (every docker0 has the same). On the
  // same host it adds nothing to loopback; the others may lead into a container.
  const bool has_loopback = std::ranges::any_of(address.ips, &os::SocketAddress::is_loopback);
  std::vector<Path> paths;
  for (const os::SocketAddress& ip : address.ips) {
    if (is_unicast(ip) &&
        (ip.is_loopback() ? same_host : !is_own(local, ip) || (same_host && !has_loopback))) {
      add_paths(paths, ip.with_port(address.port), local);
    }
  }
  const auto distance = [&](const Path& path) {
    const auto near = [&](const auto& own) { return is_neighbour(own, path.to); };
    return std::tuple(!path.to.is_loopback(), path.to.is_link_local(),
                      std::ranges::none_of(local, near));
  };
  std::ranges::stable_sort(paths, {}, distance);
  return paths;
}

bool is_this_host(const os::SocketAddress& ip, const Interfaces& local) {
  return ip.is_loopback() || is_own(local, ip);
}

std::vector<Path> door_paths(const Address& door, const os::SocketAddress& met, bool same_host,
                             const Interfaces& local) {
  std::vector<Path> paths = control_paths(door, same_host && is_this_host(met, local), local);
  std::ranges::stable_partition(paths, [&](const Path& path) { return path.to.same_ip(met); });
  return paths;
}

std::vector<Path> stream_paths(Addresses offered, const os::SocketAddress& control, bool same_host,
                               const Interfaces& local, bool bind) {
  std::erase_if(
      offered, [&](const auto& ip) { return !is_unicast(ip) || (ip.is_loopback() && !same_host); });
  std::ranges::stable_partition(offered, [&](const auto& ip) { return ip.same_ip(control); });
  for (os::SocketAddress& ip : offered) {
    ip = ip.with_port(control.port());
  }
  if (bind) {
    return bound_paths(offered, local);
  }
  std::vector<Path> paths;
  for (const os::SocketAddress& ip : offered) {
    add_paths(paths, ip, local);
  }
  return paths;
}

}  // namespace adverb::bootstrap
