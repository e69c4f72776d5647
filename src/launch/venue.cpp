#include "launch/venue.hpp"

#include <algorithm>
#include <thread>

#include "bootstrap/resolver.hpp"

namespace adverb::launch {
namespace {

constexpr os::Duration kLookUpPause = std::chrono::milliseconds(500);

// Below the ports that Linux gives to outgoing connections, and below PyTorch's 29400 and 29500.
constexpr std::uint64_t kFirstUsualPort = 20000;
constexpr std::uint64_t kUsualPorts = 9000;
constexpr std::uint64_t kUsualPortsTried = 4;
// A prime, which keeps the later tries of neighbouring seeds apart.
constexpr std::uint64_t kPortStride = 2243;
// The ranks' own listeners fill the range of ADVERB_PORTS from below, so meetings start above.
constexpr std::size_t kAllowedPortsTried = 64;

}  // namespace

std::vector<NamedHost> look_up(const std::vector<std::string>& names, os::Duration timeout,
                               os::Deadline deadline) {
  // An unknown name is asked again for a while, since a pod's is published after the pod starts.
  const os::Deadline last_try = std::min(deadline, os::deadline_after(timeout / 6));
  while (true) {
    std::vector<NamedHost> found;
    std::string failures;
    for (const std::string& name : names) {
      const auto ip = os::SocketAddress::parse(name);
      const auto left = std::clamp(deadline - os::Clock::now(), os::Duration::zero(), timeout);
      try {
        found.push_back({name, ip ? std::vector{*ip} : bootstrap::resolve(name, left)});
      } catch (const os::Error& error) {
        if (error.code() != ADV_ERR_UNREACHABLE) {
          throw;
        }
        failures += error.message() + ' ';
      }
    }
    if (!found.empty()) {
      return found;
    }
    if (os::Clock::now() + kLookUpPause > last_try) {
      throw os::Error(ADV_ERR_UNREACHABLE,
                      failures + "Set MASTER_ADDR to a name or an address of rank 0's host.");
    }
    std::this_thread::sleep_for(kLookUpPause);
  }
}

std::vector<std::uint16_t> derive_ports(std::uint64_t seed, std::vector<std::uint16_t> allowed) {
  if (!allowed.empty()) {
    std::ranges::reverse(allowed);
    allowed.resize(std::min(allowed.size(), kAllowedPortsTried));
    return allowed;
  }
  std::vector<std::uint16_t> ports;
  ports.reserve(kUsualPortsTried);
  for (std::uint64_t attempt = 0; attempt < kUsualPortsTried; ++attempt) {
    ports.push_back(
        static_cast<std::uint16_t>(kFirstUsualPort + (seed + attempt * kPortStride) % kUsualPorts));
  }
  return ports;
}

}  // namespace adverb::launch
