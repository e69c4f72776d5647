#include "engine/standby.hpp"

#include <chrono>
#include <utility>

namespace adverb::engine {
namespace {

// After the last of a series of waits, progress pauses for up to twice this. Looking more often
// would take a noticeable share of a core.
constexpr std::chrono::microseconds kLease{500};

}  // namespace

void Standby::begin() noexcept {
  ++callers_;
  shifts_.fetch_add(1, std::memory_order_relaxed);
}

void Standby::end(bool sleeps) noexcept {
  if (--callers_ == 0 && (sleeps || (on_call_ && shifts_.load(std::memory_order_relaxed) == 0))) {
    recall();
  }
}

void Standby::recall() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    needed_ = true;
  }
  recalled_.notify_one();
}

void Standby::stand_by() noexcept {
  std::unique_lock lock(mutex_);
  while (!std::exchange(needed_, false)) {
    const bool series = shifts_.exchange(0, std::memory_order_relaxed) > 1;
    on_call_ = !series;
    if (!series && callers_ == 0) {
      break;
    }
    recalled_.wait_for(lock, kLease, [&] { return needed_; });
  }
  on_call_ = false;
}

}  // namespace adverb::engine
