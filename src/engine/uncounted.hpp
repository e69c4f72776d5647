#pragma once

#include <atomic>
#include <cstddef>

namespace adverb::engine {

/// The requests that the program holds without a reference to their engine. Taking and dropping one
/// would cost two locked instructions, which is more than all the rest of a short message.
class UncountedHandles {
 public:
  // For the engine's one caller.

  void add() noexcept { out_.store(out_.load(kRelaxed) + 1, kRelaxed); }
  /// The engine may be gone after this.
  void remove() noexcept { out_.store(out_.load(kRelaxed) - 1, std::memory_order_release); }
  /// Gives each its `reference` after all. Nothing is added or removed afterwards.
  void merge_into(std::atomic<std::size_t>& references, std::size_t reference) noexcept {
    // First too many, since a release that sees the mark drops one at once.
    references += reference * out_.load(kRelaxed);
    references -= reference * released_.fetch_or(kMerged);
  }

  // For any thread.

  /// True if the handle has a reference to drop. Otherwise the engine may be gone after this.
  [[nodiscard]] bool release() noexcept { return (released_++ & kMerged) != 0; }
  /// Exact once the program has no endpoint to post on.
  [[nodiscard]] std::size_t count() const noexcept {
    const std::size_t released = released_ & ~kMerged;
    return out_ - released;
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  static constexpr std::size_t kMerged = ~(~std::size_t{0} >> 1);

  std::atomic<std::size_t> out_{0};
  std::atomic<std::size_t> released_{0};
};

}  // namespace adverb::engine
