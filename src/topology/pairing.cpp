#include "topology/pairing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <tuple>

#include "os/error.hpp"
#include "topology/list.hpp"

namespace adverb::topology {
namespace {

// Switches choose among equal routes by flow, and from this rate one flow can fill an uplink. A
// second flow is the cheapest way to use another.
constexpr std::uint32_t kFastMegabits = 100'000;
constexpr std::uint32_t kFastQueuePairs = 2;

// Two limited members cannot talk to each other. Two full members are best.
std::optional<std::pair<Pkey, Pkey>> common_partition(const Port& first, const Port& second) {
  std::optional<std::pair<Pkey, Pkey>> best;
  int most_full = 0;
  for (const Pkey& one : first.pkeys) {
    for (const Pkey& other : second.pkeys) {
      const int full = int{one.full()} + int{other.full()};
      if (one.partition() == other.partition() && full > most_full) {
        most_full = full;
        best = {one, other};
      }
    }
  }
  return best;
}

// The addresses that a port can use in a pairing.
std::vector<End> ends_of(const Port& port, std::size_t index, bool rdmacm) {
  std::vector<End> ends;
  if (port.fabric == Fabric::kRoce) {
    for (const Gid& gid : port.gids) {
      ends.push_back({.port = index, .gid = gid, .address = gid.address});
    }
  } else if (rdmacm) {
    for (const Address& address : port.addresses) {
      ends.push_back({.port = index, .address = address});
    }
  } else {
    ends.push_back({.port = index, .gid = port.gids.at(0)});
  }
  return ends;
}

class Matcher {
 public:
  Matcher(const Offer& active, const Offer& passive) : active_(active), passive_(passive) {}

  // Adds the ways to join two ports of one fabric. Returns what to say if there is none.
  std::string match(std::size_t first, std::size_t second, bool rdmacm) {
    const Port& one = active_.ports[first];
    const Port& other = passive_.ports[second];
    Pairing way{.mtu = std::min(one.mtu, other.mtu),
                .rdmacm = rdmacm || one.fabric == Fabric::kIwarp};
    if (const auto demand = std::max(active_.demanded_mtu, passive_.demanded_mtu);
        way.mtu < demand) {
      return fmt::format("ADVERB_MTU is {} on one side, but the other's MTU is {}. Unset it.",
                         demand, way.mtu);
    }
    std::pair<Pkey, Pkey> keys;
    if (one.fabric == Fabric::kInfiniBand) {
      if (!same_subnet(one.gids.at(0).address, other.gids.at(0).address)) {
        return "they are in different InfiniBand subnets. Choose other ports with ADVERB_DEVICE.";
      }
      const auto common = common_partition(one, other);
      if (!common) {
        return "they share no partition of which one is a full member. Check ADVERB_PKEY and the "
               "subnet manager's partitions.";
      }
      keys = *common;
    }
    std::vector<Pairing> ways;
    for (const End& near : ends_of(one, first, way.rdmacm)) {
      for (const End& far : ends_of(other, second, way.rdmacm)) {
        if (near.gid.roce_v2 == far.gid.roce_v2 &&
            scope_of(near.address) == scope_of(far.address)) {
          way.active = near;
          way.passive = far;
          way.confined = one.fabric == Fabric::kRoce &&
                         (!near.gid.roce_v2 || scope_of(near.address) == Scope::kLinkLocal);
          std::tie(way.active.pkey, way.passive.pkey) = keys;
          ways.push_back(way);
        }
      }
    }
    keep_best(std::move(ways));
    return one.fabric == Fabric::kRoce
               ? "they have no GIDs of one RoCE version and address family. Check ADVERB_GID_INDEX "
                 "and the interfaces' addresses."
               : "rdmacm needs an IP address of one family on each (on InfiniBand, by IPoIB). Give "
                 "them addresses, or unset ADVERB_RDMACM.";
  }

  std::vector<Pairing> result() {
    sort(found_);
    return std::move(found_);
  }

 private:
  [[nodiscard]] auto rank_of(const Pairing& way) const {
    const Port& one = active_.ports[way.active.port];
    const Port& other = passive_.ports[way.passive.port];
    const bool roce = one.fabric == Fabric::kRoce;
    const Scope scope = scope_of(way.active.address);
    const int controls =
        int{way.active.address == active_.control} + int{way.passive.address == passive_.control};
    const bool near = controls == 2 || same_subnet(way.active.address, way.passive.address);
    // Like hosts are cabled alike, so ports of one name, or else one place, are likely on one rail.
    const bool namesakes = one.device == other.device && one.number == other.number;
    const auto [low, high] = std::minmax(one.place, other.place);
    return std::tuple(roce && !way.active.gid.roce_v2, scope == Scope::kLinkLocal,
                      -std::int64_t{std::min(one.megabits, other.megabits)}, one.fabric, !near,
                      scope, !namesakes, int{one.distant} + int{other.distant}, high - low, low,
                      -controls);
  }

  void sort(std::vector<Pairing>& ways) const {
    std::stable_sort(ways.begin(), ways.end(), [this](const Pairing& first, const Pairing& second) {
      return rank_of(first) < rank_of(second);
    });
  }

  // One way for each scope, so that the next to be tried differs. RoCE v1 only for want of v2.
  void keep_best(std::vector<Pairing> ways) {
    sort(ways);
    std::array<bool, 3> seen{};
    for (const Pairing& way : ways) {
      bool& taken = seen.at(static_cast<std::size_t>(scope_of(way.active.address)));
      if (way.active.gid.roce_v2 == ways[0].active.gid.roce_v2 && !std::exchange(taken, true)) {
        found_.push_back(way);
      }
    }
  }

  const Offer& active_;
  const Offer& passive_;
  std::vector<Pairing> found_;
};

std::string show_port(const Port& port) {
  return fmt::format("{} ({})", port.name(), name_of(port.fabric));
}

}  // namespace

std::vector<Pairing> pair_ports(const Offer& active, const Offer& passive, bool rdmacm) {
  Matcher matcher(active, passive);
  std::string reason;
  for (std::size_t first = 0; first < active.ports.size(); ++first) {
    for (std::size_t second = 0; second < passive.ports.size(); ++second) {
      if (active.ports[first].fabric != passive.ports[second].fabric) {
        continue;
      }
      const std::string cause = matcher.match(first, second, rdmacm);
      if (reason.empty()) {
        reason = fmt::format("{} cannot reach {}: {}", active.ports[first].name(),
                             passive.ports[second].name(), cause);
      }
    }
  }
  if (reason.empty()) {
    reason = fmt::format("the two sides share no fabric: one has {}, the other {}.",
                         list(active.ports, show_port), list(passive.ports, show_port));
  }
  std::vector<Pairing> ways = matcher.result();
  if (ways.empty()) {
    throw os::Error(ADV_ERR_NO_TRANSPORT, reason);
  }
  return ways;
}

std::vector<std::size_t> disjoint(const std::vector<Pairing>& ways,
                                  const std::vector<std::size_t>& candidates, std::size_t most) {
  std::vector<std::size_t> chosen;
  for (const std::size_t index : candidates) {
    const Pairing& way = ways[index];
    const auto clashes = [&](std::size_t earlier) {
      const Pairing& other = ways[earlier];
      return way.active.port == other.active.port || way.passive.port == other.passive.port ||
             way.confined != other.confined;
    };
    if (chosen.size() < most && std::ranges::none_of(chosen, clashes)) {
      chosen.push_back(index);
    }
  }
  return chosen;
}

std::uint32_t queue_pairs_for(const Pairing& way, const Offer& active, const Offer& passive,
                              std::size_t most) {
  const auto is_fast = [](const Offer& offer, const End& end) {
    const Port& port = offer.ports[end.port];
    return end.gid.roce_v2 && !port.emulated && port.megabits >= kFastMegabits;
  };
  const auto ports_of = [](const Offer& offer) {
    return std::max<std::size_t>(offer.known_ports, offer.ports.size());
  };
  const auto [low, high] = std::minmax(active.demanded_queue_pairs, passive.demanded_queue_pairs);
  std::size_t wanted = low != 0 ? low : high;
  if (wanted == 0 && is_fast(active, way.active) && is_fast(passive, way.passive)) {
    wanted = kFastQueuePairs;
  }
  const std::size_t share = most / std::min(ports_of(active), ports_of(passive));
  return static_cast<std::uint32_t>(std::max<std::size_t>(std::min(wanted, share), 1));
}

}  // namespace adverb::topology
