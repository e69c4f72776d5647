#include "verbs/reaper.hpp"

#include "os/thread.hpp"

namespace adverb::verbs {

Reaper::~Reaper() {
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Reaper::take(os::Handle<ibv_qp> queue_pair) noexcept {
  try {
    const std::scoped_lock lock(mutex_);
    if (!running_) {
      if (thread_.joinable()) {
        thread_.join();
      }
      thread_ = os::start_thread("adverb-reaper", [this] { run(); });
      running_ = true;
    }
    waiting_.push_back(std::move(queue_pair));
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
}

}  // namespace adverb::verbs
