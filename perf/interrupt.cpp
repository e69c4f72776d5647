#include "perf/interrupt.hpp"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

namespace adverb::perf {
namespace {

// The signal may go to another thread, or come just before the sleep.
constexpr std::chrono::milliseconds kLongestSleep{50};

std::atomic<int> caught = 0;

void die_of(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void on_signal(int number) {
  if (caught.exchange(number) != 0) {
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
  using Clock = std::chrono::steady_clock;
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
