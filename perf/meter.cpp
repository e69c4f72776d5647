#include "perf/meter.hpp"

#include <algorithm>
#include <limits>

namespace adverb::perf {
namespace {

// Enough to fill caches and pools, and little for a slow link.
constexpr std::uint64_t kWarmUpMessages = 256;
constexpr std::uint64_t kWarmUpBytes = 8 << 20;
// Reading the clock costs as much as a small message, so -D looks only at every 32nd of those.
constexpr std::uint64_t kSmallMessage = 4096;
constexpr std::uint64_t kSmallMessageMask = 31;

}  // namespace

void Meter::start(Phase phase) {
  phase_ = phase;
  count_ = 0;
  protocols_ = {};
  clock_mask_ = layout_.size <= kSmallMessage ? kSmallMessageMask : 0;
  limit_ = options_.duration ? std::numeric_limits<std::uint64_t>::max() : options_.iterations;
  start_ = Clock::now();
  skip();
  if (phase == Phase::kWarmUp) {
    limit_ = std::clamp<std::uint64_t>(kWarmUpBytes / layout_.stride, 1,
                                       std::min(limit_, kWarmUpMessages));
  } else if (options_.duration) {
    deadline_ = start_ + std::chrono::duration_cast<Clock::duration>(*options_.duration);
  }
}

Row Meter::finish() const {
  const std::chrono::duration<double> elapsed = Clock::now() - start_;
  const int legs = options_.test.ping_pong() ? 2 : 1;
  return {.bytes = layout_.size,
          .iterations = count_,
          .seconds = elapsed.count(),
          .latency = phase_ == Phase::kMeasure ? samples_.summary(legs * ticks_.per_microsecond())
                                               : Latency{},
          .protocol =
              static_cast<std::int32_t>(std::ranges::max_element(protocols_) - protocols_.begin()),
          .depth = static_cast<std::uint32_t>(layout_.depth)};
}

}  // namespace adverb::perf
