#pragma once

#include <atomic>

namespace adverb::os {

/// Tells whether anything in the process has loaded a library, without loading it. Any thread may
/// call it.
class LoadWatch {
 public:
  explicit constexpr LoadWatch(const char* soname) noexcept : soname_(soname) {}

  /// Two loads. After false, `loaded` knows.
  [[nodiscard]] bool surely_absent() const noexcept {
    return __atomic_load_n(next_.load(std::memory_order_relaxed), __ATOMIC_RELAXED) == nullptr;
  }
  /// Once true, it stays so, and the library stays loaded.
  [[nodiscard]] bool loaded() noexcept { return !surely_absent() && (loaded_ || look()); }

 private:
  bool look() noexcept;

  const char* soname_;
  // Where the loader will link the next library that it loads, or else `unknown_`.
  std::atomic<const void* const*> next_{&unknown_};
  const void* unknown_ = this;
  std::atomic<unsigned long long> loads_seen_{0};
  std::atomic<bool> loaded_{false};
};

}  // namespace adverb::os
