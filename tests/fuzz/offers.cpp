// The input is the ports that two verbs peers offer in their handshake. They are refused, or are
// written again as they were read, and pair only in ways that both have.

#include "tests/fuzz/target.hpp"
#include "verbs/offer.hpp"

namespace adverb::fuzz {
namespace {

using topology::Offer;

std::string written(const Offer& offer) {
  link::Message message;
  verbs::put_offer(message, offer);
  return message.bytes();
}

void check_round_trip(const Offer& offer) {
  link::Message message(written(offer));
  require(message.bytes().size() <= link::kMaxMessageBytes);
  Offer again = verbs::get_offer(message);
  verbs::trim(again);
  require(written(again) == message.bytes());
}

}  // namespace

bool run(std::string_view input) {
  Offer active;
  Offer passive;
  try {
    link::Message message{std::string(input)};
    active = verbs::get_offer(message);
    passive = verbs::get_offer(message);
  } catch (const os::Error& error) {
    require(error.code() == ADV_ERR_PROTOCOL, error.message());
    return false;
  }
  check_round_trip(active);
  check_round_trip(passive);
  bool paired = false;
  for (const bool rdmacm : {false, true}) {
    try {
      for (const topology::Pairing& way : topology::pair_ports(active, passive, rdmacm)) {
        const topology::Port& near = active.ports.at(way.active.port);
        const topology::Port& far = passive.ports.at(way.passive.port);
        require(near.fabric == far.fabric && way.mtu <= near.mtu && way.mtu <= far.mtu);
        paired = true;
      }
    } catch (const os::Error& error) {
      require_readable(error);
    }
  }
  return paired;
}

std::vector<std::string> seeds() {
  using topology::Fabric;
  const topology::Address ip{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 2};
  std::vector<std::string> pairs;
  for (const Fabric fabric : {Fabric::kInfiniBand, Fabric::kRoce, Fabric::kIwarp}) {
    const topology::Port port{.device = "mlx5_0",
                              .number = 1,
                              .fabric = fabric,
                              .megabits = 100'000,
                              .mtu = 1024,
                              .lid = 1,
                              .gids = {{.address = ip, .roce_v2 = fabric == Fabric::kRoce}},
                              .pkeys = {{0xffff}},
                              .addresses = {ip}};
    pairs.push_back(written({.ports = {port}, .control = ip}) + written({.ports = {port, port}}));
  }
  return pairs;
}

}  // namespace adverb::fuzz
