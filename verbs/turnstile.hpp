#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

namespace adverb::verbs {

/// Admits threads one at a time, in the order in which they came, so that an engine that polls
/// without pause cannot keep the control thread out. Uncontended, it costs one atomic addition.
class Turnstile {
 public:
  void lock() noexcept {
    const std::uint32_t ticket = issued_.fetch_add(1, std::memory_order_relaxed);
    if (admitted_.load(std::memory_order_acquire) != ticket) [[unlikely]] {
      wait(ticket);
    }
  }
  void unlock() noexcept {
    admitted_.store(admitted_.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

 private:
  // A turn lasts about a microsecond. If it takes longer, its thread has lost its core.
  static constexpr int kSpins = 4000;
  static constexpr std::chrono::microseconds kNap{20};

  [[gnu::noinline]] void wait(std::uint32_t ticket) const noexcept {
    for (int spins = kSpins; admitted_.load(std::memory_order_acquire) != ticket;) {
      if (spins > 0) {
        --spins;
      } else {
        std::this_thread::sleep_for(kNap);
      }
    }
  }

  std::atomic<std::uint32_t> issued_ = 0;
  std::atomic<std::uint32_t> admitted_ = 0;
};

}  // namespace adverb::verbs
