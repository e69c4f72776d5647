#include "gpudirect/janitor.hpp"

#include "os/thread.hpp"

namespace adverb::gpudirect {
namespace {

// Small beside the shortest lifetime.
constexpr std::chrono::milliseconds kPeriod{250};

}  // namespace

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
    const bool more = sweep_();
    lock.lock();
    woken_ = woken_ || more;
  }
  running_ = false;
}

}  // namespace adverb::gpudirect
