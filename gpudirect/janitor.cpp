#include "gpudirect/janitor.hpp"

#include <atomic>
#include <cstdlib>
#include <utility>

#include "os/fork.hpp"
#include "os/thread.hpp"

namespace adverb::gpudirect {
namespace {

// Small beside the shortest lifetime.
constexpr std::chrono::milliseconds kPeriod{250};
// A sweep may be waiting for a kernel that never ends, and the program must still exit.
constexpr std::chrono::seconds kLongestExit{10};

constinit std::atomic<bool> exiting = false;

// Changes and gives the number of sweeps that are running in this process.
int count_sweeps(int change) {
  static int running = 0;
  static unsigned generation = 0;
  const auto lock = os::hold_fork();
  if (std::exchange(generation, os::fork_generation) != os::fork_generation) {
    running = 0;
  }
  return running += change;
}

void stop_sweeps() {
  exiting = true;
  const os::Deadline end = os::deadline_after(kLongestExit);
  while (count_sweeps(0) > 0 && os::Clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void stop_sweeps_at_exit() noexcept {
  static constinit std::atomic<bool> registered = false;
  if (!registered.exchange(true) && std::atexit(stop_sweeps) != 0) {
    registered = false;
  }
}

void Janitor::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Janitor::wake() {
  const std::lock_guard lock(mutex_);
  woken_ = true;
  if (!running_) {
    if (thread_.joinable()) {
      thread_.join();
    }
    thread_ = os::start_thread("adverb-gpu", [this] { run(); });
    running_ = true;
  }
}

void Janitor::run() {
  std::unique_lock lock(mutex_);
  while (woken_ && !stop_.wait_for(lock, kPeriod, [this] { return stopping_; })) {
    woken_ = false;
    lock.unlock();
    count_sweeps(1);
    const bool more = !exiting && sweep_();
    count_sweeps(-1);
    lock.lock();
    woken_ = woken_ || more;
  }
  running_ = false;
  if (exiting && !stopping_) {
    thread_.detach();  // The program may exit without stopping its engines.
  }
}

}  // namespace adverb::gpudirect
