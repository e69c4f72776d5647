// A message of many more parts than are under way at once, so that a case can act in its middle.
#pragma once

#include <thread>

#include "tests/gpudirect/gpu_suite.hpp"

namespace adverb::conformance {

inline constexpr std::size_t kManyParts = 64;
inline constexpr std::size_t kPart = 16 * kKiB;

/// They are in reverse order, so that none can be merged.
[[nodiscard]] inline std::vector<Segment> parts_of(View whole) {
  std::vector<Segment> parts;
  for (std::size_t end = whole.size(); end > 0; end -= kPart) {
    parts.push_back(segment(whole.subspan(end - kPart, kPart)));
  }
  return parts;
}

[[nodiscard]] inline std::uint64_t gpu_bytes(const Side& side) {
  return counter(side.peer, "gpu_direct_bytes") + counter(side.peer, "gpu_ipc_bytes") +
         counter(side.peer, "gpu_staged_bytes");
}

inline void await_first_part(const Side& side) {
  while (gpu_bytes(side) == 0) {
    side.engine.progress();
    std::this_thread::yield();
  }
  EXPECT_LT(gpu_bytes(side), kManyParts * kPart);
}

}  // namespace adverb::conformance
