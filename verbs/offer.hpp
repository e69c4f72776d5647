#pragma once

#include "link/message.hpp"
#include "topology/pairing.hpp"

namespace adverb::verbs {

/// Drops the worst ports and addresses of an offer until it fits in a message.
void trim(topology::Offer& offer);

/// Writes an offer that has been trimmed.
void put_offer(link::Message& message, const topology::Offer& offer);

/// Throws an os::Error unless every count and value is possible.
[[nodiscard]] topology::Offer get_offer(link::Message& message);

}  // namespace adverb::verbs
