#include "perf/interrupt.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

namespace adverb::perf {
namespace {

// The signal may go to another thread, or come just before the sleep.
constexpr std::chrono::milliseconds kLongestSleep{50};

// `timeout` signals the process and then its group, which is one request.
constexpr std::chrono::milliseconds kEcho{500};
// Last words block for as long as nobody reads the output, or a device holds a call.
constexpr unsigned kSecondsToEnd = 10;

using Clock = std::chrono::steady_clock;

std::atomic<int> caught = 0;
std::atomic<Clock::time_point> first_caught{Clock::time_point()};
static_assert(decltype(first_caught)::is_always_lock_free);

void die_of(int number) {
  std::signal(number, SIG_DFL);
  kill(getpid(), number);  // This thread may have it blocked.
}

void on_signal(int number) {
  const Clock::time_point now = Clock::now();
  if (Clock::time_point first; first_caught.compare_exchange_strong(first, now)) {
    caught = number;
    std::signal(SIGALRM, [](int) { die_of(caught); });
    alarm(kSecondsToEnd);
  } else if (now - first > kEcho) {
    die_of(number);
  }
}

}  // namespace

void catch_interrupts() {
  struct sigaction action = {};
  action.sa_handler = on_signal;
  for (const int number : {SIGINT, SIGTERM}) {
    sigaction(number, &action, nullptr);
  }
}

bool interrupted() noexcept { return caught.load(std::memory_order_relaxed) != 0; }

bool pause_for(std::chrono::nanoseconds time) {
  const Clock::time_point end = Clock::now() + time;
  for (Clock::time_point now = Clock::now(); now < end && !interrupted(); now = Clock::now()) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - now);
    poll(nullptr, 0, static_cast<int>(std::min(left, kLongestSleep).count()));
  }
  return !interrupted();
}

void end_if_interrupted() {
  if (interrupted()) {
    std::fflush(nullptr);
    die_of(caught);
  }
}

}  // namespace adverb::perf
