#pragma once

#include <cstdint>

#include "verbs/device.hpp"

namespace adverb::verbs {

/// A main link carries frames and transfers. A rail carries only transfers, and so receives
/// nothing.
enum class Role : std::uint8_t { kMain, kRail };

/// How large a hub's queues and pools are. The completion queue has an entry for every request that
/// can be outstanding, since even unsignalled ones complete when they fail.
struct Sizes {
  /// Fits them to the device, with 1/`cut` of the usual memory. Throws an os::Error if the
  /// device cannot hold one link. Rails have no `srq`.
  Sizes(const Device& device, Role links_role, bool srq, std::uint32_t cut);

  Role role;
  std::uint32_t divisor;
  std::uint32_t completions = 0;
  std::uint32_t send_slots = 0;  ///< The requests that all links together may have outstanding.
  std::uint32_t send_depth = 0;  ///< Those that one link may.
  std::uint32_t signal_every = 0;
  std::uint32_t send_buffers = 0;
  std::uint32_t shared_receives = 0;  ///< The size of the shared receive queue; 0 for none.
  std::uint32_t pool = 0;
  std::uint32_t slack = 0;  ///< Of those, how many may wait to be posted again. No peer gets them.
  std::uint32_t floor = 0;
  std::uint32_t links = 0;
};

}  // namespace adverb::verbs
