// An address is refused as a bad argument, or means the same when it is written out and read again.
// No name is looked up.

#include <algorithm>
#include <optional>

#include "bootstrap/address.hpp"
#include "tests/fuzz/target.hpp"

namespace adverb::fuzz {
namespace {

using bootstrap::Address;
using bootstrap::Addresses;

bool same_ips(const Addresses& left, const Addresses& right) {
  return std::ranges::equal(left, right, [](const auto& a, const auto& b) { return a.same_ip(b); });
}

std::string written(const Address& address) {
  if (address.identity) {
    return bootstrap::opaque_address(*address.identity, address.port, *address.token, address.ips);
  }
  return address.ips.empty() ? address.name + ':' + std::to_string(address.port)
                             : address.ips.front().with_port(address.port).text();
}

std::optional<Address> checked(Address (*parse)(std::string_view), std::string_view text) {
  Address address;
  try {
    address = parse(text);
  } catch (const os::Error& error) {
    require(error.code() == ADV_ERR_INVALID_ARGUMENT, error.message());
    require_readable(error);
    return std::nullopt;
  }
  require(address.ips.size() <= (address.identity ? bootstrap::kMaxAddresses : 1));
  require(address.name.empty() || address.ips.empty());
  const Address again = parse(written(address));
  require(again.name == address.name && again.port == address.port && again.token == address.token,
          written(address));
  require(same_ips(again.ips, address.ips) && written(again) == written(address), written(address));
  return address;
}

}  // namespace

bool run(std::string_view input) {
  const auto listening = checked(bootstrap::parse_listen_address, input);
  require(!listening || !listening->identity);
  const auto connecting = checked(bootstrap::parse_connect_address, input);
  require(!connecting || connecting->port != 0);
  const auto ips = bootstrap::split_ips(input);
  require(!ips || same_ips(bootstrap::split_ips(bootstrap::join_ips(*ips)).value(), *ips));
  return listening || connecting || ips;
}

std::vector<std::string> seeds() {
  const std::string ips = "10.0.0.2,fd00::2,::ffff:10.0.0.3";
  return {"node-2.example:7471",
          " 10.0.0.2 : 65535\n",
          "[fe80::2%1]:7471",
          ":0",
          ips,
          bootstrap::opaque_address({1, ~0ULL}, 7471, {2, 3}, bootstrap::split_ips(ips).value())};
}

}  // namespace adverb::fuzz
