#pragma once

#include <semaphore.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>

#include "os/address_space.hpp"

namespace adverb::os {

/// Learns from userfaultfd when watched memory loses its pages.
///
/// A thread that unmaps such memory sleeps until the event is read, and may hold any lock
/// meanwhile, malloc's included. So the thread that reads never allocates, locks or waits for
/// another: it only fills a ring.
class PageWatcher {
 public:
  enum class State {
    kWatched,  ///< Within one watched mapping, and `next` knows of every change so far.
    kUnwatched,
    kChanging,  ///< Some change is not yet known to `next`.
  };

  struct Change {
    Range range;
    bool arrived = false;  ///< Watched memory may have moved here.
  };

  /// Throws an Error that says why this process cannot watch.
  PageWatcher();
  PageWatcher(const PageWatcher&) = delete;
  PageWatcher& operator=(const PageWatcher&) = delete;
  ~PageWatcher();

  /// Whether MADV_GUARD_INSTALL drops pages without an event.
  [[nodiscard]] bool misses_guards() const noexcept { return misses_guards_; }

  /// Fails if another userfaultfd has any of it. Watching part of a mapping splits the mapping.
  [[nodiscard]] bool watch(Range pages) const noexcept;
  /// Leaves alone what another userfaultfd has.
  void unwatch(Range mapping) const noexcept;
  /// As unwatch, for memory of any kind. It splits a mapping that reaches beyond `pages`.
  void give_up(Range pages) const noexcept;
  /// One system call, whose cost does not depend on the size. Only for private anonymous memory,
  /// or what has silently replaced it.
  [[nodiscard]] State state(Range pages) const noexcept;

  /// Takes a change. None is left behind that the kernel has finished reporting. One thread at a
  /// time may call it.
  [[nodiscard]] std::optional<Change> next() noexcept;

  /// Sleeps until a change, `wake` or the deadline. It may return early.
  void wait(std::chrono::steady_clock::time_point deadline) noexcept;
  void wake() noexcept;

 private:
  void check_kernel();
  void read_events() noexcept;
  void push(Change change) noexcept;
  void stop() noexcept;

  Descriptor events_;
  Descriptor stop_;
  sem_t news_{};
  bool misses_guards_ = false;

  std::array<Change, 512> ring_;  // If it fills, everything counts as changed.
  std::atomic<std::size_t> pushed_ = 0;
  std::atomic<std::size_t> taken_ = 0;
  std::atomic<bool> overflowed_ = false;
  // Odd until the thread runs, and from before it reads an event until the ring has it.
  std::atomic<unsigned> reading_ = 1;
  std::thread thread_;
};

}  // namespace adverb::os
