#include "os/spinner.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <utility>

namespace adverb::os {
namespace {

using std::chrono::microseconds;

// Waking costs some ten microseconds, which after this long is lost in the noise.
constexpr microseconds kPatience{1000};
// No waiter keeps a core this long, and no scheduler's slice is shorter.
constexpr microseconds kSlice{700};
constexpr microseconds kBetweenLooks{2};
constexpr microseconds kLongestSpin{500};
// How many lost slices' worth of time to go without yielding: it bounds the loss to 2%.
constexpr int kAbstinence = 50;
// Asking the kernel who else ran costs as much as a yield, so it is done for a batch.
constexpr std::uint32_t kYieldsPerSample = 8;

long involuntary_switches() noexcept {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace

bool Spinner::look_up() noexcept {
  const Deadline before = Clock::now();
  const Duration since_look = before - std::exchange(looked_at_, before);
  if (idle_since_ == kNever) {
    idle_since_ = before;
    spin_until_ = before + spin_;
  } else if (polls_ == polls_per_look_) {
    polls_per_look_ = since_look < kBetweenLooks ? std::min(2 * polls_, kMostPolls)
                                                 : std::max(polls_ / 2, kFewestPolls);
  }
  polls_ = 0;
  if (before - idle_since_ > kPatience) {
    return false;
  }
  if (before < spin_until_) {
    return true;
  }
  if (before < no_yield_until_) {
    return false;
  }
  if (yields_++ == 0) {
    switches_ = involuntary_switches();
  }
  sched_yield();
  const Deadline after = Clock::now();
  const bool slow = after - before > kSlice;
  // Between rare yields the kernel's own threads come and go, and must not count as a crowd.
  if (slow || spin_ != Duration::zero() || yields_ == kYieldsPerSample) {
    const bool crowded = 2 * (involuntary_switches() - switches_) >= yields_;
    yields_ = 0;
    adapt(crowded);
    if (crowded && slow) {
      spin_ = Duration::zero();
      no_yield_until_ = after + kAbstinence * std::min<Duration>(after - before, 10 * kSlice);
    }
  }
  spin_until_ = after + spin_;
  return true;
}

void Spinner::adapt(bool crowded) noexcept {
  if (!crowded) {
    spin_ = std::clamp<Duration>(2 * spin_, kFirstSpin, kLongestSpin);
  } else {
    spin_ = spin_ > kFirstSpin ? spin_ / 4 : Duration::zero();
  }
}

}  // namespace adverb::os
