#include "verbs/reaper.hpp"

#include "os/thread.hpp"

namespace adverb::verbs {
namespace {

// Whatever follows may need the locked memory that the queue pair's end sets free.
constexpr std::chrono::milliseconds kMoment{20};

}  // namespace

Reaper::~Reaper() {
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Reaper::take(os::Handle<ibv_qp> queue_pair) noexcept {
  try {
    std::unique_lock lock(mutex_);
    const bool was_idle = !running_;
    if (was_idle) {
      if (thread_.joinable()) {
        thread_.join();
      }
      thread_ = os::start_thread("adverb-reaper", [this] { run(); });
      running_ = true;
    }
    waiting_.push_back(std::move(queue_pair));
    if (was_idle) {
      done_.wait_for(lock, kMoment, [this] { return !running_; });
    }
  } catch (const std::exception&) {
    queue_pair.reset();
  }
}

bool Reaper::busy() {
  const std::scoped_lock lock(mutex_);
  return running_;
}

void Reaper::run() {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    os::Handle<ibv_qp> next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    next.reset();
    lock.lock();
  }
  running_ = false;
  done_.notify_all();
}

}  // namespace adverb::verbs
