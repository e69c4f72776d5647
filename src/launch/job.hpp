#pragma once

#include <string>
#include <vector>

#include "engine/context.hpp"
#include "os/clock.hpp"

namespace adverb::launch {

/// The processes that a launcher has started together.
struct Job {
  const char* launcher = "none";       ///< As in adv_group_info.
  std::vector<std::string> addresses;  ///< In the order of their ranks.
};

/// Tells the other processes this one's `address`, and learns theirs. All must call it equally
/// often. A negative time-out never expires. Throws an os::Error.
[[nodiscard]] Job meet(const engine::Context& context, const std::string& address,
                       os::Duration timeout);

}  // namespace adverb::launch
