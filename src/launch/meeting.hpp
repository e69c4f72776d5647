#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/context.hpp"
#include "launch/environment.hpp"

namespace adverb::launch {

/// Exchanges addresses through rank 0, which listens only for the time of the call. `key` names
/// this meeting in the plan's store, if it has one. Throws an os::Error.
[[nodiscard]] std::vector<std::string> meet_at_rank_zero(const engine::Context& context,
                                                         const Plan& plan, const std::string& key,
                                                         const std::string& address,
                                                         os::Deadline deadline);

}  // namespace adverb::launch
