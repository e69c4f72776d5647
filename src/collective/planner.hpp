#pragma once

#include "collective/call.hpp"
#include "collective/layout.hpp"
#include "collective/plan.hpp"

namespace adverb::collective {

/// The sizes, in bytes, at which algorithms change. Every rank must have the same.
struct Sizes {
  /// Up to here a round costs more than the bytes, so the fewest rounds win.
  std::uint64_t small = std::uint64_t{8} << 10;
  /// The least that a rank passes on in one round of a ring. Below it, a ring has too many rounds.
  std::uint64_t least_chunk = std::uint64_t{64} << 10;
  /// The most. It is still in the core's cache when it is combined.
  std::uint64_t chunk = std::uint64_t{256} << 10;
};

/// Chooses an algorithm from what all ranks know alike. In every plan, a rank ends only after it
/// has heard, directly or not, from all others.
[[nodiscard]] Plan make_plan(const Call& call, const Layout& layout, const Sizes& sizes = {});

}  // namespace adverb::collective
