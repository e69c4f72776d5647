#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "adverb/adverb.hpp"
#include "perf/options.hpp"

namespace adverb::perf {

/// The peer has gone, and did not say why.
class PeerGone : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The settings in force: the ADVERB_* variables, overridden by the options. Throws UsageError.
[[nodiscard]] Config make_config(const Options& options);

/// Listens where the options say.
[[nodiscard]] Listener open_listener(const Engine& engine, const Options& options);

/// What the client dials. With --ipv6-addr, it looks the host's name up.
[[nodiscard]] std::string server_address(const Options& options, std::uint16_t port);

/// Both throw if the process is interrupted. The server is given a moment to start.
[[nodiscard]] Endpoint await_client(const Engine& engine, const Listener& listener);
[[nodiscard]] Endpoint reach_server(const Engine& engine, const std::string& address);

}  // namespace adverb::perf
