#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/context.hpp"
#include "launch/environment.hpp"
#include "launch/roll.hpp"
#include "launch/store.hpp"
#include "launch/venue.hpp"

// The two sides of a meeting at rank 0.
namespace adverb::launch {

/// An address has at most some 2.5 KB, and the rest is room for a job's ids.
inline constexpr std::size_t kLongestHello = 8192;
/// How long past a time-out the news of who is missing may take.
inline constexpr os::Duration kGrace = std::chrono::seconds(5);

struct Meeting {
  std::shared_ptr<engine::Context> context;
  const Plan& plan;
  std::vector<NamedHost> hosts;      ///< Those of the plan's that resolve.
  std::vector<std::uint16_t> ports;  ///< Rank 0 takes the first that is free.
  bool narrow;   ///< ADVERB_INTERFACE is set, so rank 0 should not listen on every interface.
  Store* store;  ///< If not null, rank 0 takes any port and publishes it here, under `key`.
  std::string key;
  Hello own;
  os::Deadline deadline;
};

[[nodiscard]] std::vector<std::string> host_meeting(const Meeting& meeting);
[[nodiscard]] std::vector<std::string> visit_meeting(const Meeting& meeting);

}  // namespace adverb::launch
