#include "perf/meter.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace adverb::perf {
namespace {

// Enough to fill caches and pools, and little for a slow link.
constexpr std::uint64_t kWarmUpMessages = 256;
constexpr std::uint64_t kWarmUpBytes = 8 << 20;
// Reading the clock costs as much as a small message, so -D looks only at every 32nd of those.
constexpr std::uint64_t kSmallMessage = 4096;
constexpr std::uint64_t kSmallMessageStride = 32;
// The search for the peak tries every pair of these.
constexpr std::uint64_t kMostStamps = 1024;
// A send ends when a buffer has taken it, so a shorter stretch would time that buffer.
constexpr std::uint64_t kSendPeakShare = 4;

}  // namespace

Meter::Meter(const Round& round)
    : session_(round.session()),
      options_(round.options()),
      layout_(round.layout()),
      stride_(!options_.duration              ? round.heed_every()
              : layout_.size <= kSmallMessage ? kSmallMessageStride
                                              : 1) {
  if (options_.peak) {
    stamps_.reserve(kMostStamps + 2);
    stamps_.emplace_back();
  }
}

void Meter::start(Phase phase) {
  phase_ = phase;
  sampling_ = phase == Phase::kMeasure && options_.margin == Seconds::zero();
  count_ = 0;
  protocols_ = {};
  limit_ = options_.duration ? std::numeric_limits<std::uint64_t>::max()
                             : options_.connections * options_.iterations;
  if (phase == Phase::kWarmUp) {
    const std::uint64_t usual = std::min({kWarmUpBytes / layout_.stride, kWarmUpMessages, limit_});
    limit_ = std::max(usual, options_.connections * (options_.full_warm_up ? options_.depth : 1));
  }
  checkpoint_ = std::min(limit_, stride_);
  start_ = Clock::now();
  skip();
}

bool Meter::look_up() {
  session_.heed();
  if (phase_ == Phase::kMeasure && count_ != limit_) {
    session_.show_count(count_);
    if (options_.duration && !keep_time()) {
      limit_ = count_;
    }
    if (options_.peak && count_ - stamps_.back().posted > limit_ / kMostStamps) {
      stamps_.push_back(stamp());
    }
  }
  checkpoint_ = std::min(limit_, count_ + stride_);
  return count_ != limit_;
}

bool Meter::keep_time() {
  const Seconds elapsed = Clock::now() - start_;
  if (options_.margin == Seconds::zero() || closed_) {
    return elapsed < *options_.duration;
  }
  if (!opened_ && elapsed >= options_.margin) {
    opened_ = stamp();
    sampling_ = true;
  } else if (opened_ && elapsed >= *options_.duration - options_.margin) {
    // However slow the operations, one is counted.
    if (const Stamp now = stamp(); now.ended > opened_->ended) {
      closed_ = now;
      sampling_ = false;
    }
  }
  return true;
}

Stamp Meter::stamp() const {
  return {.seconds = Seconds(Clock::now() - start_).count(),
          .posted = count_,
          .ended = std::accumulate(protocols_.begin(), protocols_.end(), std::uint64_t{0})};
}

Row Meter::finish() {
  const Stamp end = closed_.value_or(stamp());
  const Stamp begin = opened_.value_or(Stamp{});
  Row row{.bytes = layout_.size,
          .iterations = end.ended - begin.ended,
          .seconds = end.seconds - begin.seconds,
          .protocol =
              static_cast<std::int32_t>(std::ranges::max_element(protocols_) - protocols_.begin()),
          .depth = static_cast<std::uint32_t>(layout_.depth)};
  if (phase_ == Phase::kWarmUp) {
    return row;
  }
  const int legs = options_.test.ping_pong() ? 2 : 1;
  row.latency = samples_.summary(legs * ticks_.per_microsecond());
  if (options_.peak) {
    stamps_.push_back(end);
    row.peak_per_s =
        peak_rate(stamps_, options_.test.verb == Verb::kSend ? count_ / kSendPeakShare : 1);
  }
  return row;
}

}  // namespace adverb::perf
