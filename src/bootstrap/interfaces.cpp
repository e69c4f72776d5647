#include "bootstrap/interfaces.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::bootstrap {
namespace {

// A name is a prefix, as for NCCL. But "eth1" should not bring in eth10 where there is an eth1, so
// a name that is not being left out counts as exact if an interface has it.
bool matches(std::string_view item, const os::InterfaceAddress& entry, const Interfaces& all,
             bool excludes) {
  if (const auto subnet = os::Subnet::parse(item)) {
    return subnet->network.same_ip(entry.address, subnet->prefix_bits);
  }
  if (item.starts_with('=')) {
    return entry.interface == item.substr(1);
  }
  if (item.ends_with('*')) {
    return entry.interface.starts_with(item.substr(0, item.size() - 1));
  }
  const auto has_name = [&](const os::InterfaceAddress& other) { return other.interface == item; };
  return has_name(entry) ||
         (entry.interface.starts_with(item) && (excludes || std::ranges::none_of(all, has_name)));
}

[[noreturn]] void throw_no_interface(const Interfaces& all, const std::string& setting) {
  std::set<std::string> names;
  for (const os::InterfaceAddress& entry : all) {
    names.insert(os::printable(entry.interface));
  }
  throw os::Error(ADV_ERR_BAD_SETTING,
                  fmt::format("ADVERB_INTERFACE: no interface \"{}\" is up with an IP address. "
                              "This host has: {}.",
                              os::printable(setting), fmt::join(names, ", ")));
}

}  // namespace

Interfaces select_interfaces(const Interfaces& all, const std::string& setting) {
  if (setting.empty()) {
    return all;
  }
  const bool excludes = setting.starts_with('^');
  Interfaces rest = all;
  Interfaces matched;
  for (const auto part :
       std::string_view(setting).substr(excludes ? 1 : 0) | std::views::split(',')) {
    const std::string_view item(part.begin(), part.end());
    const auto found = std::ranges::stable_partition(
        rest, [&](const auto& entry) { return !matches(item, entry, all, excludes); });
    matched.insert(matched.end(), found.begin(), found.end());
    rest.erase(found.begin(), found.end());
  }
  if ((excludes ? rest : matched).empty()) {
    throw_no_interface(all, setting);
  }
  return excludes ? rest : matched;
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
      // Several interfaces may have one address, which can be bound only once.
      const bool is_new = std::ranges::find(ips, entry.address) == ips.end();
      if ((socket.family() == AF_INET6 || entry.address.family() == AF_INET) && is_new &&
          !is_spare(entry)) {
        ips.push_back(entry.address);
      }
    }
  }
  return ips;
}

Addresses ranked_ips(const Addresses& ips, const Interfaces& interfaces) {
  struct Ranked {
    os::InterfaceAddress entry;
    std::size_t turn = 0;  // How many addresses of its interface come before it.
    std::size_t place = 0;
  };
  std::vector<Ranked> all;
  for (const os::SocketAddress& ip : ips) {
    const os::InterfaceAddress* const holder = holder_of(ip, interfaces);
    all.push_back({holder != nullptr ? *holder : os::InterfaceAddress{.address = ip}});
  }
  const auto is_doubtful = [](const Ranked& one) {
    return one.entry.address.is_link_local() || !one.entry.has_carrier;
  };
  std::ranges::stable_sort(all, {}, [&](const Ranked& one) {
    return std::tuple(!one.entry.address.is_loopback(), is_doubtful(one),
                      -std::int64_t{one.entry.megabits}, !one.entry.infiniband);
  });
  std::map<std::string, std::size_t> turns;
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i].turn = turns[all[i].entry.interface]++;
    all[i].place = i;
  }
  std::ranges::stable_sort(
      all, {}, [&](const Ranked& one) { return std::pair(is_doubtful(one), one.turn); });
  all.resize(std::min(all.size(), kMaxAddresses));
  std::ranges::sort(all, {}, &Ranked::place);
  Addresses ranked;
  for (const Ranked& one : all) {
    ranked.push_back(one.entry.address);
  }
  return ranked;
}

Addresses faster_ips(Addresses ips, const os::SocketAddress& present,
                     const Interfaces& interfaces) {
  const auto speed = [&](const os::SocketAddress& ip) {
    const os::InterfaceAddress* const holder = holder_of(ip, interfaces);
    return holder != nullptr && holder->has_carrier ? holder->megabits : 0;
  };
  const std::uint32_t to_beat = speed(present);
  std::erase_if(ips, [&](const auto& ip) { return ip.is_link_local() || speed(ip) <= to_beat; });
  return ips;
}

const os::InterfaceAddress* holder_of(const os::SocketAddress& ip, const Interfaces& interfaces) {
  const auto found = std::ranges::find(interfaces, ip.with_port(0), &os::InterfaceAddress::address);
  return found != interfaces.end() ? &*found : nullptr;
}

bool contains_ip(const Addresses& ips, const os::SocketAddress& ip) {
  return std::ranges::any_of(ips, [&](const auto& other) { return other.same_ip(ip); });
}

}  // namespace adverb::bootstrap
