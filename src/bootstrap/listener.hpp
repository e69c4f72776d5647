#pragma once

#include <cstddef>

#include "bootstrap/service.hpp"

namespace adverb::bootstrap {

/// Connections in their handshake, for each listener. A peer has two at most, so this is twice
/// what 1,000 peers need that connect at the same moment.
inline constexpr std::size_t kMaxPendingHandshakes = 4096;

/// As Service::listen. `log` must outlive `io`.
[[nodiscard]] std::unique_ptr<Listening> start_listener(boost::asio::io_context& io,
                                                        const os::Log& log,
                                                        const std::string& address,
                                                        std::shared_ptr<const Profile> profile,
                                                        std::function<void(Outcome)> accepted);

}  // namespace adverb::bootstrap
