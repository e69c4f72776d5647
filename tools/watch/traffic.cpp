#include "tools/watch/traffic.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace adverb::tools {
namespace {

using Amount = std::optional<std::uint64_t>;

constexpr std::array kWays{&Flow::out, &Flow::in};

// Less than 1 Mb/s and 1000 packets a second is a host's chatter: ssh, monitoring, keepalives.
constexpr double kBusyBytes = 125'000;
constexpr double kBusyPackets = 1000;
// What a packet is taken to hold where only packets are counted: RDMA's largest.
constexpr double kFullPacket = 4096;
// A route that carries less than this share of the other's bytes is not the job's.
constexpr double kMinorShare = 0.05;
// The headers of InfiniBand around an IPoIB packet, at most: LRH, GRH, BTH, DETH, its own and CRCs.
constexpr std::uint64_t kIpoibHeaders = 8 + 40 + 12 + 8 + 4 + 6;
// Counts that should be equal differ by up to one part in this many. They are read one after the
// other, and a card that segments repeats headers that the interface counts once.
constexpr std::uint64_t kSlack = 10;
constexpr std::uint64_t kEthernetHeader = 14;

std::uint64_t minus(std::uint64_t whole, std::uint64_t part) {
  return whole - std::min(whole, part);
}

// A counter that went back was reset, at an unknown moment.
Flow rise(const Flow& before, const Flow& after, bool& reset) {
  const auto of = [&](Amount first, Amount second) {
    reset = reset || (first && second && *second < *first);
    return first && second >= first ? Amount(*second - *first) : std::nullopt;
  };
  return {{of(before.out.bytes, after.out.bytes), of(before.out.packets, after.out.packets)},
          {of(before.in.bytes, after.in.bytes), of(before.in.packets, after.in.packets)}};
}

double weight_of(const Flow& flow) {
  const Count peak = peak_of(flow);
  return peak.bytes ? static_cast<double>(*peak.bytes)
                    : static_cast<double>(peak.packets.value_or(0)) * kFullPacket;
}

bool is_busy(const Flow& flow, double seconds) {
  const double time = std::max(seconds, 1.0);  // One burst of chatter fills a short interval.
  return weight_of(flow) >= kBusyBytes * time ||
         static_cast<double>(peak_of(flow).packets.value_or(0)) >= kBusyPackets * time;
}

PortTraffic port_between(const Sample& before, const PortSample& now) {
  PortTraffic port{.now = now};
  const auto old = std::ranges::find(before.ports, now.facts.name(),
                                     [](const PortSample& one) { return one.facts.name(); });
  port.is_new = old == before.ports.end();
  if (!port.is_new) {
    port.rdma = rise(old->total, now.total, port.reset);
    for (const auto& [name, value] : now.errors) {
      if (const auto was = old->errors.find(name);
          was != old->errors.end() && value > was->second) {
        port.new_errors[name] = value - was->second;
      }
    }
  }
  return port;
}

// An InfiniBand port counts IPoIB's packets with the rest.
void take_out_ipoib(const Traffic& traffic, PortTraffic& port) {
  Flow ip{{0, 0}, {0, 0}};
  for (const std::string& name : port.now.ipoib) {
    if (const InterfaceTraffic* interface = traffic.interface(name)) {
      for (const auto way : kWays) {
        *(ip.*way).bytes += (interface->ip.*way).bytes.value_or(0);
        *(ip.*way).packets += (interface->ip.*way).packets.value_or(0);
      }
    }
  }
  const std::uint64_t slack = *peak_of(ip).bytes / kSlack;
  for (const auto way : kWays) {
    Count& rdma = port.rdma.*way;
    const std::uint64_t packets = *(ip.*way).packets;
    rdma.packets = rdma.packets ? Amount(minus(*rdma.packets, packets)) : std::nullopt;
    if (rdma.bytes) {
      rdma.bytes = minus(*rdma.bytes, *(ip.*way).bytes + packets * kIpoibHeaders);
      rdma = *rdma.bytes < slack ? Count{0, 0} : rdma;
    } else if (is_busy(ip, traffic.seconds)) {
      rdma = {};  // Packets alone do not tell: the card may cut one of IP's into many.
    }
  }
}

// Takes Soft-RoCE's packets out of an interface's count. Returns the bytes that went with them.
std::uint64_t take_out(const Count& rdma, Count& ip) {
  const std::uint64_t all = ip.packets.value_or(0);
  const std::uint64_t packets = std::min(rdma.packets.value_or(0), all);
  if (packets == 0 || !ip.bytes) {
    return 0;
  }
  const long double share = static_cast<long double>(packets) / all;
  const std::uint64_t bytes = rdma.bytes
                                  ? std::min(*ip.bytes, *rdma.bytes + packets * kEthernetHeader)
                                  : static_cast<std::uint64_t>(share * *ip.bytes);
  ip = {*ip.bytes - bytes, all - packets};
  return bytes;
}

void take_out_soft_roce(PortTraffic& port, Traffic& traffic) {
  const Flow counted = port.rdma;
  std::vector<std::string> names{port.now.facts.interface};
  std::set<std::string> done;
  while (!names.empty()) {
    const auto interface =
        std::ranges::find(traffic.interfaces, names.back(), &InterfaceTraffic::name);
    names.pop_back();
    if (interface == traffic.interfaces.end() || !done.insert(interface->name).second) {
      continue;
    }
    names.insert(names.end(), interface->lowers.begin(), interface->lowers.end());
    for (const auto way : kWays) {
      const Count& rdma = counted.*way;
      Count& ip = interface->ip.*way;
      // Packets between two processes of this host never reach the interface.
      const std::uint64_t packets = rdma.packets.value_or(0);
      const bool all_seen = ip.packets >= packets - packets / kSlack;
      const std::uint64_t bytes = take_out(rdma, ip);
      if (done.size() == 1 && rdma.packets && !rdma.bytes && all_seen) {
        (port.rdma.*way).bytes = bytes;
        port.estimated = port.estimated || bytes > 0;
      }
    }
  }
}

Route route_of(const Traffic& traffic) {
  double rdma = 0;
  double ip = 0;
  for (const PortTraffic& port : traffic.ports) {
    rdma += port.busy ? weight_of(port.rdma) : 0;
  }
  for (const InterfaceTraffic& interface : traffic.interfaces) {
    ip += interface.busy ? weight_of(interface.ip) : 0;
  }
  if (rdma == 0 && ip == 0) {
    return traffic.blind.empty() ? Route::kIdle : Route::kUnknown;
  }
  return ip < rdma * kMinorShare   ? Route::kRdma
         : rdma < ip * kMinorShare ? Route::kIp
                                   : Route::kBoth;
}

}  // namespace

const InterfaceTraffic* Traffic::interface(const std::string& name) const {
  const auto found = std::ranges::find(interfaces, name, &InterfaceTraffic::name);
  return found != interfaces.end() ? &*found : nullptr;
}

Traffic traffic_between(const Sample& before, const Sample& after, double seconds) {
  Traffic traffic{.seconds = seconds};
  for (const InterfaceSample& now : after.interfaces) {
    const auto old = std::ranges::find(before.interfaces, now.name, &InterfaceSample::name);
    bool reset = false;
    const Flow ip = old != before.interfaces.end() ? rise(old->total, now.total, reset) : Flow();
    traffic.interfaces.push_back({.name = now.name, .ip = ip, .lowers = now.lowers});
  }
  for (const PortSample& now : after.ports) {
    PortTraffic port = port_between(before, now);
    if (now.software) {
      take_out_soft_roce(port, traffic);
    } else {
      take_out_ipoib(traffic, port);
    }
    port.busy = is_busy(port.rdma, seconds);
    const auto unknown = [](const Count& count) { return !count.bytes && !count.packets; };
    if (now.facts.active() && !port.busy && (unknown(port.rdma.out) || unknown(port.rdma.in))) {
      traffic.blind.push_back(now.facts.name());
    }
    traffic.ports.push_back(std::move(port));
  }
  for (const PortSample& old : before.ports) {
    if (std::ranges::none_of(after.ports, [&](const PortSample& now) {
          return now.facts.name() == old.facts.name();
        })) {
      traffic.gone.push_back(old.facts.name());
    }
  }
  for (InterfaceTraffic& interface : traffic.interfaces) {
    // What a bond or a VLAN counts, the interfaces below it count again.
    interface.busy = is_busy(interface.ip, seconds) &&
                     std::ranges::none_of(interface.lowers, [&](const std::string& name) {
                       const InterfaceTraffic* lower = traffic.interface(name);
                       return lower != nullptr && is_busy(lower->ip, seconds);
                     });
  }
  traffic.route = route_of(traffic);
  return traffic;
}

Count peak_of(const Flow& flow) {
  const auto known = [](const Count& count) { return count.bytes || count.packets == 0U; };
  const bool in_bytes =
      (known(flow.out) && known(flow.in)) || !(flow.out.packets || flow.in.packets);
  return {in_bytes ? std::max(flow.out.bytes, flow.in.bytes) : std::nullopt,
          std::max(flow.out.packets, flow.in.packets)};
}

const char* name_of(Route route) {
  return std::array{"idle", "rdma", "ip", "both", "unknown"}.at(static_cast<std::size_t>(route));
}

}  // namespace adverb::tools
