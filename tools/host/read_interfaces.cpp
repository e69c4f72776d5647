#include <arpa/inet.h>
#include <fmt/core.h>
#include <net/if.h>
#include <net/if_arp.h>

#include <algorithm>
#include <bit>

#include "tools/host/read.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

std::string folder_of(std::string_view name) { return fmt::format("/sys/class/net/{}", name); }

std::string first_word(const Tree& tree, const std::string& path) {
  const std::string text = tree.text(path).value_or("");
  return text.substr(0, text.find(' '));
}

std::optional<Bond> read_bond(const Tree& tree, const std::string& name) {
  std::string folder = folder_of(name) + "/bonding";
  for (const std::string& entry : tree.list(folder_of(name))) {
    if (entry.starts_with("lower_") && !tree.exists(folder)) {
      folder = fmt::format("{}/{}/bonding", folder_of(name), entry);
    }
  }
  if (!tree.exists(folder)) {
    return std::nullopt;
  }
  Bond bond{.mode = first_word(tree, folder + "/mode"),
            .hash = first_word(tree, folder + "/xmit_hash_policy"),
            .aggregated = tree.number(folder + "/ad_num_ports")};
  const std::string members = tree.text(folder + "/slaves").value_or("");
  for (const std::string_view member : split(members)) {
    bond.members.emplace_back(member);
    if (tree.text(folder_of(member) + "/bonding_slave/mii_status").value_or("up") != "up") {
      bond.members_down.emplace_back(member);
    }
  }
  return bond;
}

// Guests and containers join a bridge by a tap or a veth. Anything else may lead out of the host.
bool is_host_local(const Tree& tree, const std::string& name) {
  const std::string folder = folder_of(name);
  const auto leads_out = [&](const std::string& member) {
    return tree.exists(fmt::format("{}/brif/{}", folder, member)) && !member.starts_with("veth") &&
           !tree.exists(folder_of(member) + "/tun_flags");
  };
  return tree.exists(folder + "/bridge") && !tree.exists(folder + "/device") &&
         std::ranges::none_of(tree.list(folder + "/brif"), leads_out);
}

// The kernel goes by the larger of the interface's value and that of `all`.
std::optional<std::uint64_t> value_in_force(const Tree& tree, std::string_view name,
                                            std::string_view setting) {
  const auto read = [&](std::string_view whose) {
    return tree.number(fmt::format("/proc/sys/net/ipv4/conf/{}/{}", whose, setting));
  };
  return std::max({read("all"), read(name)});
}

std::map<std::string, std::set<Subnet>> read_subnets(const Tree& tree) {
  std::map<std::string, std::set<Subnet>> subnets;
  const auto is_direct = [](std::string_view line) {
    const auto fields = split(line);
    return fields.size() >= 8 && fields[2] == "00000000" && fields[7] != "00000000";
  };
  for (const std::string& line :
       tree.lines("/proc/net/route", is_direct).value_or(std::vector<std::string>())) {
    const auto fields = split(line);
    const auto word = [&](std::size_t field) {
      return ntohl(static_cast<std::uint32_t>(leading_number(fields[field], 16).value_or(0)));
    };
    constexpr std::uint32_t kLinkLocal = 0xa9fe0000;  // Some systems route it on every interface.
    if (word(1) != kLinkLocal) {
      subnets[std::string(fields[0])].insert({word(1), std::popcount(word(7))});
    }
  }
  return subnets;
}

}  // namespace

std::vector<InterfaceFacts> read_interfaces(const Tree& tree,
                                            const std::vector<DeviceFacts>& devices) {
  std::vector<std::string> names = tree.list("/sys/class/net");
  std::erase_if(names, [&](const std::string& name) {
    // A host of containers has hundreds of the first.
    return name.starts_with("veth") || name == "bonding_masters" || !tree.exists(folder_of(name));
  });
  for (const DeviceFacts& device : devices) {
    for (const PortFacts& port : device.ports) {
      if (!port.interface.empty() && std::ranges::count(names, port.interface) == 0) {
        names.push_back(port.interface);
      }
    }
  }
  auto subnets = read_subnets(tree);
  std::vector<InterfaceFacts> interfaces;
  for (const std::string& name : names) {
    const std::string folder = folder_of(name);
    InterfaceFacts facts{.name = name,
                         .mtu = tree.number(folder + "/mtu"),
                         .ipoib = tree.number(folder + "/type") == ARPHRD_INFINIBAND,
                         .ipoib_mode = tree.text(folder + "/mode").value_or(""),
                         .host_local = is_host_local(tree, name),
                         .carrier_changes = tree.number(folder + "/carrier_changes"),
                         .bond = read_bond(tree, name),
                         .subnets = subnets[name],
                         .arp_ignore = value_in_force(tree, name, "arp_ignore"),
                         .arp_filter = value_in_force(tree, name, "arp_filter")};
    if (const auto flags = tree.number(folder + "/flags")) {
      facts.enabled = (*flags & IFF_UP) != 0;
    }
    interfaces.push_back(std::move(facts));
  }
  return interfaces;
}

}  // namespace adverb::tools
