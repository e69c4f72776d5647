#pragma once

#include <functional>
#include <memory>

#include "link/conversation.hpp"
#include "verbs/devices.hpp"
#include "verbs/link.hpp"

namespace adverb::verbs {

/// Makes a link that is not yet connected, or throws an os::Error.
using LinkMaker = std::function<std::unique_ptr<Link>(const std::shared_ptr<Device>&, const Path&)>;

/// Agrees with the peer on ports, and connects the first pair that passes a transfer each way.
[[nodiscard]] link::Awaitable<std::unique_ptr<link::Link>> shake_hands(
    link::Conversation& conversation, std::shared_ptr<Devices> devices, LinkMaker make_link);

}  // namespace adverb::verbs
