#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "memory/registration_cache.hpp"
#include "os/page_watcher.hpp"

namespace adverb::memory {

/// The registrations that all of a process's caches keep. There is one table, since the
/// locked-memory limit is the process's and a mapping can have only one watcher. A thread of its
/// own ends those that are stale or long unused. Any thread may call it.
class CacheTable {
 public:
  using Clock = std::chrono::steady_clock;

  struct Key {
    const Domain* domain;
    unsigned access;
    os::Range bytes;

    /// The rights must be the same, so that a local use never prolongs a remote key.
    [[nodiscard]] bool serves(const Key& other) const noexcept {
      return domain == other.domain && access == other.access && bytes.contains(other.bytes);
    }
  };
  struct Entry;

  /// Throws an os::Error if memory cannot be watched.
  CacheTable();
  ~CacheTable();

  [[nodiscard]] bool misses_guards() const noexcept { return watcher_.misses_guards(); }

  /// A registration that serves `key` and whose pages are still the program's. Null if there is
  /// none, or if a change is under way and nobody can tell yet.
  [[nodiscard]] Pin find(const Key& key);
  /// Watches the memory and makes room within `budget`. It comes before registering, so that no
  /// change is missed. Null if the memory cannot be watched now; otherwise `fill` must follow.
  [[nodiscard]] std::shared_ptr<Entry> reserve(const Key& key, const RegistrationCache* owner,
                                               std::uint64_t budget, Clock::duration lifetime);
  /// Null gives the reservation up.
  void fill(Entry& entry, const Pin& pin);

  /// Drops the registrations of `owner`, or with null everyone's. The idle ones have ended when it
  /// returns; the others end with their transfers.
  void empty(const RegistrationCache* owner);

 private:
  using Entries = std::multimap<std::uintptr_t, std::shared_ptr<Entry>>;

  // These need `mutex_`.
  [[nodiscard]] std::shared_ptr<Entry> look_up(const Key& key) const;
  [[nodiscard]] bool watch(Entry& entry);
  [[nodiscard]] bool watch_mappings(const Entry& entry, const std::vector<os::Range>& mappings);
  void unwatch(os::Range area);
  void take_changes();
  void drop(Entry& entry);
  template <class Predicate>
  void drop_if(Predicate predicate);

  [[nodiscard]] os::PageWatcher::State settled_state(os::Range pages) const;
  void release();
  void tidy();

  os::AddressSpace space_;
  os::PageWatcher watcher_;

  std::mutex releasing_;  // Held while dropped registrations end. It comes before `mutex_`.
  std::mutex mutex_;      // Never held across a call to a device.
  Entries entries_;       // By their first byte.
  std::size_t longest_ = 0;
  std::uint64_t bytes_ = 0;
  std::vector<Pin> dropped_;
  std::vector<os::Range> left_;  // Areas that may be watched for nothing.
  Clock::time_point next_expiry_ = Clock::time_point::max();
  bool stopping_ = false;
  std::thread thread_;
};

/// For CachePolicy::check. Throws an os::Error if memory cannot be watched, or if
/// MADV_GUARD_INSTALL could drop a kept registration's pages unnoticed.
void check_guards();

}  // namespace adverb::memory
