#pragma once

#include <memory>

#include "bootstrap/service.hpp"
#include "os/descriptor.hpp"

namespace adverb::bootstrap {

class Tether;

/// Takes over a control socket whose handshake has ended. `peer` names it in errors.
[[nodiscard]] std::unique_ptr<Connection> make_connection(boost::asio::io_context& io,
                                                          os::Descriptor socket, std::string peer);

/// A resumable one, from a tether that has started.
[[nodiscard]] std::unique_ptr<Connection> make_connection(boost::asio::io_context& io,
                                                          std::shared_ptr<Tether> tether);

}  // namespace adverb::bootstrap
