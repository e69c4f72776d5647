#include "os/network.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/netlink.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>
#include <netpacket/packet.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "os/descriptor.hpp"
#include "os/error.hpp"

namespace adverb::os {
namespace {

// IFF_LOWER_UP, which <net/if.h> lacks. IFF_RUNNING follows it up to a second later.
constexpr unsigned kLowerUp = 1U << 16;

template <class T>
T read_as(const void* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

SocketAddress end_of(int fd, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  return query(fd, address, &size) == 0 ? SocketAddress(address) : SocketAddress();
}

unsigned prefix_bits(const sockaddr* mask) {
  if (mask == nullptr) {
    return 0;
  }
  if (mask->sa_family == AF_INET) {
    return std::popcount(read_as<sockaddr_in>(mask).sin_addr.s_addr);
  }
  const auto words =
      std::bit_cast<std::array<std::uint64_t, 2>>(read_as<sockaddr_in6>(mask).sin6_addr);
  return std::popcount(words[0]) + std::popcount(words[1]);
}

// Unlike /sys, the ioctl always answers for the caller's network namespace.
std::uint32_t speed_of(int socket, const std::string& interface) {
  ethtool_cmd command{.cmd = ETHTOOL_GSET};
  ifreq request{};
  interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&command);
  const std::uint32_t speed =
      ioctl(socket, SIOCETHTOOL, &request) == 0 ? ethtool_cmd_speed(&command) : 0;
  return speed == static_cast<std::uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const auto v4 = read_as<sockaddr_in>(address);
    family_ = AF_INET;
    port_ = ntohs(v4.sin_port);
    std::memcpy(&ip_, &v4.sin_addr, sizeof(in_addr));
  } else if (address->sa_family == AF_INET6) {
    const auto v6 = read_as<sockaddr_in6>(address);
    port_ = ntohs(v6.sin6_port);
    if (IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr)) {
      family_ = AF_INET;
      std::memcpy(&ip_, &v6.sin6_addr.s6_addr[sizeof(in6_addr) - sizeof(in_addr)], sizeof(in_addr));
    } else {
      family_ = AF_INET6;
      ip_ = v6.sin6_addr;
      zone_ = v6.sin6_scope_id;
    }
  }
}

std::optional<SocketAddress> SocketAddress::parse(const std::string& ip) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (ip.find('\0') != std::string::npos || getaddrinfo(ip.c_str(), nullptr, &hints, &found) != 0) {
    return std::nullopt;
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  return SocketAddress(found->ai_addr);
}

SocketAddress SocketAddress::local_end(int fd) { return end_of(fd, getsockname); }

SocketAddress SocketAddress::remote_end(int fd) { return end_of(fd, getpeername); }

SocketAddress SocketAddress::with_port(std::uint16_t port) const noexcept {
  SocketAddress result = *this;
  result.port_ = port;
  return result;
}

SocketAddress SocketAddress::with_zone(std::uint32_t zone) const noexcept {
  SocketAddress result = *this;
  result.zone_ = zone;
  return result;
}

bool SocketAddress::is_wildcard() const noexcept { return IN6_IS_ADDR_UNSPECIFIED(&ip_); }

bool SocketAddress::is_loopback() const noexcept {
  return family_ == AF_INET ? ip_.s6_addr[0] == IN_LOOPBACKNET : IN6_IS_ADDR_LOOPBACK(&ip_);
}

bool SocketAddress::is_link_local() const noexcept {
  return family_ == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ip_);
}

bool SocketAddress::same_ip(const SocketAddress& other, unsigned bits) const noexcept {
  unsigned equal_bits = 0;
  for (std::size_t i = 0; i < sizeof ip_ && equal_bits == 8 * i; ++i) {
    equal_bits += std::countl_zero<std::uint8_t>(ip_.s6_addr[i] ^ other.ip_.s6_addr[i]);
  }
  return family_ == other.family_ && equal_bits >= bits;
}

std::string SocketAddress::ip() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(family_, &ip_, text.data(), text.size()) != nullptr ? text.data() : "unknown";
}

std::string SocketAddress::text() const {
  if (family_ != AF_INET6) {
    return fmt::format("{}:{}", ip(), port_);
  }
  if (zone_ == 0) {
    return fmt::format("[{}]:{}", ip(), port_);
  }
  std::array<char, IF_NAMESIZE> name{};
  // `parse` takes a zone's name only after a link-local address.
  const bool named = is_link_local() && if_indextoname(zone_, name.data()) != nullptr;
  return fmt::format("[{}%{}]:{}", ip(), named ? name.data() : std::to_string(zone_), port_);
}

std::string_view SocketAddress::ip_bytes() const noexcept {
  return {reinterpret_cast<const char*>(&ip_), family_ == AF_INET ? sizeof(in_addr) : sizeof ip_};
}

sockaddr_storage SocketAddress::storage() const noexcept {
  sockaddr_storage result{};
  if (family_ == AF_INET) {
    const sockaddr_in v4{
        .sin_family = AF_INET, .sin_port = htons(port_), .sin_addr = read_as<in_addr>(&ip_)};
    std::memcpy(&result, &v4, sizeof v4);
  } else if (family_ == AF_INET6) {
    const sockaddr_in6 v6{.sin6_family = AF_INET6,
                          .sin6_port = htons(port_),
                          .sin6_addr = ip_,
                          .sin6_scope_id = zone_};
    std::memcpy(&result, &v6, sizeof v6);
  }
  return result;
}

std::optional<Subnet> Subnet::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const std::string ip(text.substr(0, slash));
  // The C library would take "7" and "10.9" for addresses.
  const bool whole = std::ranges::count(ip, '.') == 3 || std::ranges::count(ip, ':') >= 2;
  const auto network = whole ? SocketAddress::parse(ip) : std::nullopt;
  if (!network) {
    return std::nullopt;
  }
  const auto most = static_cast<unsigned>(8 * network->ip_bytes().size());
  unsigned bits = most;
  if (slash != std::string_view::npos) {
    const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), bits);
    if (error != std::errc{} || end != text.end() || bits > most) {
      return std::nullopt;
    }
  }
  return Subnet{*network, bits};
}

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    throw system_error("cannot list the network interfaces", errno);
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);

  std::set<std::string> infiniband;
  std::vector<InterfaceAddress> result;
  for (const int family : {AF_PACKET, AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      if (family != AF_PACKET) {
        result.push_back({.interface = entry->ifa_name,
                          .address = SocketAddress(entry->ifa_addr),
                          .prefix_bits = prefix_bits(entry->ifa_netmask),
                          .infiniband = infiniband.contains(entry->ifa_name),
                          .has_carrier = (entry->ifa_flags & kLowerUp) != 0});
      } else if (read_as<sockaddr_ll>(entry->ifa_addr).sll_hatype == ARPHRD_INFINIBAND) {
        infiniband.insert(entry->ifa_name);
      }
    }
  }
  return result;
}

void add_speeds(std::vector<InterfaceAddress>& interfaces) {
  const auto any =
      Descriptor::try_open([] { return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  std::map<std::string, std::uint32_t> speeds;
  for (InterfaceAddress& entry : interfaces) {
    const auto [known, is_new] = speeds.try_emplace(entry.interface);
    if (is_new) {
      known->second = speed_of(any.get(), entry.interface);
    }
    entry.megabits = known->second;
  }
}

std::string ask_netlink(int protocol, std::uint16_t type, std::string_view body) {
  const nlmsghdr head{.nlmsg_len = static_cast<std::uint32_t>(sizeof(nlmsghdr) + body.size()),
                      .nlmsg_type = type,
                      .nlmsg_flags = NLM_F_REQUEST};
  std::string request(reinterpret_cast<const char*>(&head), sizeof head);
  request += body;
  // Far more than one socket's or one route's description takes.
  std::array<char, 4096> answer{};
  sockaddr_nl sender{};
  socklen_t size = sizeof sender;
  const auto netlink =
      Descriptor::try_open([&] { return socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, protocol); });
  // The kernel has queued its answer by the time that `send` returns.
  const ssize_t got = netlink && send(netlink.get(), request.data(), request.size(), 0) >= 0
                          ? recvfrom(netlink.get(), answer.data(), answer.size(), MSG_DONTWAIT,
                                     reinterpret_cast<sockaddr*>(&sender), &size)
                          : -1;
  if (got < 0) {
    if (const Error error = system_error("cannot ask the kernel about a connection", errno);
        error.code() == ADV_ERR_NO_RESOURCES) {
      throw Error(error);
    }
  }
  if (got < static_cast<ssize_t>(sizeof head) || sender.nl_pid != 0 ||
      read_as<nlmsghdr>(answer.data()).nlmsg_type == NLMSG_ERROR) {
    return {};
  }
  return {answer.data() + sizeof head, got - sizeof head};
}

}  // namespace adverb::os
