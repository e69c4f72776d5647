#include "tools/watch/sample.hpp"

#include <fmt/core.h>
#include <net/if_arp.h>

#include <algorithm>
#include <array>

#include "tools/checks/counters.hpp"
#include "tools/host/read.hpp"

namespace adverb::tools {
namespace {

constexpr const char* kInterfaces = "/sys/class/net";

// The names of a driver's counters of traffic.
struct Names {
  const char* out;
  const char* in;
  std::uint64_t scale = 1;
};

// The first that a port has is used: the standard's, then those of Soft-RoCE, of bnxt_re and efa,
// and of irdma, which counts IPv6 apart.
constexpr auto kBytes = std::to_array<Names>({{"port_xmit_data", "port_rcv_data", 4},
                                              {"sent_bytes", "rcvd_bytes"},
                                              {"tx_bytes", "rx_bytes"},
                                              {"ip4OutOctets", "ip4InOctets"}});
constexpr auto kPackets = std::to_array<Names>({{"port_xmit_packets", "port_rcv_packets"},
                                                {"sent_pkts", "rcvd_pkts"},
                                                {"tx_pkts", "rx_pkts"},
                                                {"ip4OutPkts", "ip4InPkts"}});

// Beside those that the doctor judges.
constexpr auto kOtherErrors = std::to_array<std::string_view>(
    {"excessive_buffer_overrun_errors", "port_rcv_constraint_errors",
     "port_rcv_remote_physical_errors", "port_xmit_constraint_errors", "port_xmit_discards",
     "out_of_buffer", "rnr_nak_retry_err", "retry_exceeded_err", "retry_rnr_exceeded_err",
     "send_err", "max_retry_exceeded"});

bool is_error(std::string_view name) {
  return std::ranges::count(kLinkCounters, name, &LinkCounter::name) != 0 ||
         std::ranges::count(kLossCounters, name) != 0 ||
         std::ranges::count(kOtherErrors, name) != 0;
}

template <class Table>
std::optional<std::uint64_t> total_of(const Table& table, const char* Names::* way,
                                      PortSample& port) {
  const Counters& counters = port.facts.counters;
  for (const Names& names : table) {
    const std::string name = names.*way;
    const auto found = counters.find(name);
    if (found == counters.end()) {
      continue;
    }
    // Without the extended set the standard's counters have 32 bits, and stop when they are full.
    if (name.starts_with("port_") && found->second == UINT32_MAX) {
      port.stuck = true;
      return std::nullopt;
    }
    const auto ipv6 =
        name.starts_with("ip4") ? counters.find("ip6" + name.substr(3)) : counters.end();
    return found->second * names.scale + (ipv6 != counters.end() ? ipv6->second : 0);
  }
  return std::nullopt;
}

// There is one for each partition.
std::vector<std::string> ipoib_of(const Tree& tree, const DeviceFacts& device, unsigned port) {
  const std::string folder = fmt::format("{}/{}/device/net", kDevices, device.name);
  std::vector<std::string> names = tree.list(folder);
  std::erase_if(names, [&](const std::string& name) {
    const auto place = tree.number(fmt::format("{}/{}/dev_port", folder, name));
    return tree.number(fmt::format("{}/{}/type", kInterfaces, name)) != ARPHRD_INFINIBAND ||
           (device.ports.size() > 1 && place.value_or(0) + 1 != port);
  });
  return names;
}

PortSample sample_port(const Tree& tree, const DeviceFacts& device, const PortFacts& facts) {
  PortSample port{.facts = facts, .software = device.driver == "rxe"};
  if (facts.is(topology::Fabric::kInfiniBand)) {
    port.ipoib = ipoib_of(tree, device, facts.number);
  }
  port.facts.counters = read_counters(tree, device.name, facts.number);
  port.total = {{total_of(kBytes, &Names::out, port), total_of(kPackets, &Names::out, port)},
                {total_of(kBytes, &Names::in, port), total_of(kPackets, &Names::in, port)}};
  for (const auto& [name, value] : port.facts.counters) {
    if (is_error(name)) {
      port.errors[name] = value;
    }
  }
  return port;
}

InterfaceSample sample_interface(const Tree& tree, const std::string& name) {
  constexpr std::string_view kLower = "lower_";
  const std::string folder = fmt::format("{}/{}", kInterfaces, name);
  const auto count = [&](const char* way) {
    return Count{tree.number(fmt::format("{}/statistics/{}_bytes", folder, way)),
                 tree.number(fmt::format("{}/statistics/{}_packets", folder, way))};
  };
  InterfaceSample interface{.name = name, .total = {count("tx"), count("rx")}};
  for (const std::string& entry : tree.list(folder)) {
    if (entry.starts_with(kLower) && tree.exists(fmt::format("{}/{}", folder, entry))) {
      interface.lowers.push_back(entry.substr(kLower.size()));
    }
  }
  return interface;
}

// A host of containers has hundreds of veths, whose traffic leaves by another interface.
std::vector<std::string> interface_names(const Tree& tree) {
  std::vector<std::string> names = tree.list(kInterfaces);
  std::erase_if(names, [](const std::string& name) { return name.starts_with("veth"); });
  return names;
}

std::string outline_of(const Tree& tree, const std::vector<std::string>& interfaces) {
  std::string outline;
  for (const std::string& device : tree.list(kDevices)) {
    const std::string ports = fmt::format("{}/{}/ports", kDevices, device);
    for (const std::string& port : tree.list(ports)) {
      outline += fmt::format("{}/{}/{}/", device, port,
                             tree.read(fmt::format("{}/{}/state", ports, port)).bytes);
    }
  }
  for (const std::string& name : interfaces) {
    outline.append(name).push_back('/');
  }
  return outline;
}

}  // namespace

Sample Sampler::take(const Tree& tree) {
  const std::vector<std::string> names = interface_names(tree);
  if (std::string outline = outline_of(tree, names); outline != outline_) {
    devices_ = read_devices(tree);
    outline_ = std::move(outline);
  }
  Sample sample;
  std::map<std::string, InterfaceSample> early;
  for (const DeviceFacts& device : devices_) {
    for (const PortFacts& facts : device.ports) {
      // Where one count is taken from another, they must be of nearly the same moment.
      const PortSample& port = sample.ports.emplace_back(sample_port(tree, device, facts));
      for (const std::string& name : port.software ? std::vector{facts.interface} : port.ipoib) {
        early[name] = sample_interface(tree, name);
      }
    }
  }
  for (const std::string& name : names) {
    InterfaceSample interface = early.contains(name) ? early[name] : sample_interface(tree, name);
    if (interface.total.out.bytes || interface.total.in.bytes) {
      sample.interfaces.push_back(std::move(interface));
    }
  }
  return sample;
}

}  // namespace adverb::tools
