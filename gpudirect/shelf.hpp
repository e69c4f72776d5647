#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "gpudirect/janitor.hpp"

namespace adverb::gpudirect {

/// A bounded cache of things that are slow to make. One that is dropped ends with its last user.
/// Any thread may call it.
template <class T>
class Shelf {
 public:
  Shelf(Janitor& janitor, os::Duration lifetime) : janitor_(janitor), lifetime_(lifetime) {}

  /// A thing that `serves`, or null.
  template <class Serves>
  [[nodiscard]] std::shared_ptr<T> find(const Serves& serves) {
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (serves(*entry.thing)) {
        entry.used = os::Clock::now();
        return entry.thing;
      }
    }
    return nullptr;
  }

  /// A thing that `serves`, or else a new one. `make` may call `drop_if`.
  template <class Serves, class Make>
  [[nodiscard]] std::shared_ptr<T> get(Serves serves, Make make) {
    std::shared_ptr<T> thing = find(serves);
    if (thing) {
      return thing;
    }
    const std::lock_guard changing(changing_);
    if ((thing = find(serves))) {
      return thing;
    }
    if (entries_.size() == kCapacity) {
      const T* const oldest = least_recent();
      drop_if([oldest](const T& other, bool /*idle*/) { return &other == oldest; });
    }
    thing = make();
    {
      const std::lock_guard lock(mutex_);
      entries_.push_back({thing, os::Clock::now()});
    }
    janitor_.wake();
    return thing;
  }

  /// Drops each for which `doomed(thing, idle)`, and tells whether there was any.
  template <class Doomed>
  bool drop_if(Doomed doomed) {
    return !take([&](const Entry& entry) { return doomed(*entry.thing, entry.idle()); }).empty();
  }

  /// For the janitor.
  bool sweep() {
    // Ending one may wait for a kernel that waits for a message, so no lock is held by then.
    const auto due = take([this, now = os::Clock::now()](Entry& entry) {
      entry.used = entry.idle() ? entry.used : now;
      return now - entry.used >= lifetime_;
    });
    const std::lock_guard lock(mutex_);
    return !entries_.empty();
  }

 private:
  // Few enough to search one by one, and to leave the program most of the usual 1,024 descriptors.
  static constexpr std::size_t kCapacity = 256;

  struct Entry {
    std::shared_ptr<T> thing;
    os::Deadline used;

    [[nodiscard]] bool idle() const noexcept { return thing.use_count() == 1; }
  };

  const T* least_recent() {
    const std::lock_guard lock(mutex_);
    return std::ranges::min_element(entries_, {}, &Entry::used)->thing.get();
  }

  template <class Doomed>
  std::vector<std::shared_ptr<T>> take(Doomed doomed) {
    const std::lock_guard changing(changing_);
    std::vector<std::shared_ptr<T>> taken;
    const std::lock_guard lock(mutex_);
    for (Entry& entry : entries_) {
      if (doomed(entry)) {
        taken.push_back(std::move(entry.thing));
      }
    }
    std::erase_if(entries_, [](const Entry& entry) { return !entry.thing; });
    return taken;
  }

  Janitor& janitor_;
  const os::Duration lifetime_;
  // Held while a thing is made, so that it is made once.
  std::recursive_mutex changing_;
  std::mutex mutex_;  // Never held across a call to a driver. Changing `entries_` takes both.
  std::vector<Entry> entries_;
};

}  // namespace adverb::gpudirect
