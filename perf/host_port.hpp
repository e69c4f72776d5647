#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace adverb::perf {

/// All commands share it, so one rule in a firewall serves them and perftest.
inline constexpr std::uint16_t kPerftestPort = 18515;

/// HOST as a user gives it: a name or an address, perhaps with a port of its own.
struct HostPort {
  HostPort(std::string text, std::uint16_t usual_port)
      : host(std::move(text)), port(std::to_string(usual_port)) {
    if (!host.starts_with('[') && std::ranges::count(host, ':') > 1) {
      host = "[" + host + "]";
    } else if (const std::size_t colon = host.rfind(':');
               colon != std::string::npos && !host.ends_with(']')) {
      port = host.substr(colon + 1);
      host.erase(colon);
    }
  }

  [[nodiscard]] std::string address() const { return host + ":" + port; }

  std::string host;  ///< An IPv6 address has brackets.
  std::string port;
};

}  // namespace adverb::perf
