#pragma once

#include <memory>

#include "link/conversation.hpp"
#include "verbs/attempt.hpp"
#include "verbs/devices.hpp"

namespace adverb::verbs {

/// Agrees with the peer on ports, and connects the pairs that pass a transfer each way: the best as
/// the main link, and the others as its rails. `node` is the NUMA node to prefer.
[[nodiscard]] link::Awaitable<std::unique_ptr<link::Link>> shake_hands(
    link::Conversation& conversation, std::shared_ptr<Devices> devices, int node,
    LinkMaker make_link);

}  // namespace adverb::verbs
