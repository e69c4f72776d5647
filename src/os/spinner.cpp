#include "os/spinner.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>

namespace adverb::os {
namespace {

using std::chrono::microseconds;

// Longer than a round trip on any fast network. It is a time and not a count of polls, since those
// of sockets are so slow that a waiter would look to the others like a program that computes.
constexpr microseconds kSpin{20};
// Waking costs some ten microseconds, which after this long is lost in the noise.
constexpr microseconds kPatience{1000};
// No waiter keeps a core this long, and no scheduler's slice is shorter.
constexpr microseconds kSlice{700};
// How many lost slices' worth of time to go without yielding: it bounds the loss to 2%.
constexpr int kAbstinence = 50;
// Asking the kernel who else ran costs as much as a yield, so it is done for a batch.
constexpr std::uint32_t kYieldsPerSample = 8;

}  // namespace

bool Spinner::look_up() noexcept {
  const Deadline before = Clock::now();
  if (idle_since_ == kNever) {
    idle_since_ = before;
    spin_until_ = before + kSpin;
  }
  if (!crowded_ && before < spin_until_) {
    return true;
  }
  if (before < no_yield_until_ || before - idle_since_ > kPatience) {
    return false;
  }
  sched_yield();
  const Deadline after = Clock::now();
  spin_until_ = after + kSpin;
  const bool slow = after - before > kSlice;
  if (++yields_ == kYieldsPerSample || slow) {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    crowded_ = 2 * (usage.ru_nivcsw - switches_) >= yields_;
    if (crowded_ && slow) {
      no_yield_until_ = after + kAbstinence * std::min<Duration>(after - before, 10 * kSlice);
    }
    switches_ = usage.ru_nivcsw;
    yields_ = 0;
  }
  return true;
}

}  // namespace adverb::os
