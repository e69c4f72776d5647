#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "os/clock.hpp"

namespace adverb::gpudirect {

/// What is kept for reuse holds memory on a GPU, even after its owner has freed it.
inline constexpr std::chrono::seconds kLifetime{2};

/// Makes the program's exit end all sweeps. Call it once the driver has started, so that this comes
/// before the driver's own teardown.
void stop_sweeps_at_exit() noexcept;

/// A thread that exists only while there is something to drop. Any thread may call it.
class Janitor {
 public:
  /// `sweep` drops what is due, and tells whether more will be.
  explicit Janitor(std::function<bool()> sweep) : sweep_(std::move(sweep)) {}

  /// Call it after keeping something. Throws an os::Error.
  void wake();
  /// It must come before the end of whatever is swept.
  void stop();

 private:
  void run();

  std::function<bool()> sweep_;
  std::mutex mutex_;
  std::condition_variable stop_;
  bool stopping_ = false;
  bool running_ = false;
  bool woken_ = false;
  std::thread thread_;
};

}  // namespace adverb::gpudirect
