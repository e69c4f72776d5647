#pragma once

#include <infiniband/verbs.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "os/handle.hpp"

namespace adverb::verbs {

/// Destroys queue pairs on a thread that lives while there are any.
///
/// Soft-RoCE waits up to 50 s for a queue pair's packets to leave a dead interface. The control
/// thread cannot, since that is just when it has to make the next link.
class Reaper {
 public:
  Reaper() = default;
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  /// Waits until all are destroyed.
  ~Reaper();

  /// Waits a moment, which is enough unless one is stuck. Without a thread or memory, it destroys
  /// the queue pair in place.
  void take(os::Handle<ibv_qp> queue_pair) noexcept;
  [[nodiscard]] bool busy();

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable done_;
  std::deque<os::Handle<ibv_qp>> waiting_;
  bool running_ = false;
  std::thread thread_;
};

}  // namespace adverb::verbs
