#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "os/clock.hpp"
#include "os/network.hpp"

// The hosts and ports at which a job's ranks look for rank 0.
namespace adverb::launch {

struct NamedHost {
  std::string name;
  std::vector<os::SocketAddress> ips;
};

/// Those of `names` that resolve. If none does within a part of `timeout`, which is
/// ADVERB_TIMEOUT, or by the deadline, it throws an os::Error (ADV_ERR_UNREACHABLE).
[[nodiscard]] std::vector<NamedHost> look_up(const std::vector<std::string>& names,
                                             os::Duration timeout, os::Deadline deadline);

/// The ports of a job that has no MASTER_PORT, in the order in which rank 0 tries them. They are
/// the last of `allowed`, or follow from `seed` if that is empty.
[[nodiscard]] std::vector<std::uint16_t> derive_ports(std::uint64_t seed,
                                                      std::vector<std::uint16_t> allowed);

}  // namespace adverb::launch
