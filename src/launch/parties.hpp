#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/context.hpp"
#include "launch/environment.hpp"
#include "launch/roll.hpp"
#include "launch/store.hpp"

// The two sides of a meeting at rank 0.
namespace adverb::launch {

/// An address has at most some 2.5 KB.
inline constexpr std::size_t kLongestHello = 8192;
/// How long past a time-out the news of who is missing may take.
inline constexpr os::Duration kGrace = std::chrono::seconds(5);

struct Meeting {
  std::shared_ptr<engine::Context> context;
  const Plan& plan;
  Store* store;  ///< Null if rank 0 listens on the plan's ports.
  std::string key;
  Hello own;
  os::Deadline deadline;
};

[[nodiscard]] std::vector<std::string> host_meeting(const Meeting& meeting);
[[nodiscard]] std::vector<std::string> visit_meeting(const Meeting& meeting);

}  // namespace adverb::launch
