#pragma once

#include <memory>

#include "launch/environment.hpp"
#include "launch/exchange.hpp"

namespace adverb::launch {

/// Speaks PMI-1 on a copy of the plan's descriptor. Throws an os::Error if that is no socket.
[[nodiscard]] std::unique_ptr<Exchange> open_pmi(const Plan& plan);

}  // namespace adverb::launch
