#pragma once

#include <memory>

#include "os/poller.hpp"

namespace adverb::link {
class Transport;
}

namespace adverb::tcp {

[[nodiscard]] std::shared_ptr<link::Transport> make_transport(std::shared_ptr<os::Poller> poller);

}  // namespace adverb::tcp
