#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace adverb::protocol {

/// Which messages a receive wants, or which one a message is.
struct Selector {
  const void* source = nullptr;  ///< Null for any.
  std::uint64_t channel = 0;
  std::uint64_t tag = 0;  ///< Zero in the ignored bits.
  std::uint64_t ignore = 0;

  friend bool operator==(const Selector&, const Selector&) = default;
};

/// The base of what KeyedQueues holds.
struct Keyed {
  Selector key;
  Keyed* next = nullptr;  ///< A ring of the nodes with this key, oldest first.
  Keyed* previous = nullptr;
};

/// A first-in, first-out queue for each key, all in constant time, however long any queue is.
///
/// The table is probed linearly, and keeps each key's hash apart from its node. So a look-up reads
/// no other key's node, which in a large table would be a cache miss.
class KeyedQueues {
 public:
  /// A secret `seed` keeps peers from choosing tags that collide.
  explicit KeyedQueues(std::uint64_t seed)
      : hashes_(kFirstSlots), oldest_(kFirstSlots), seed_(seed) {}

  [[nodiscard]] bool empty() const noexcept { return keys_ == 0; }
  [[nodiscard]] Keyed* front(const Selector& key) noexcept {
    const std::size_t slot = find(key, hash_of(key));
    return hashes_[slot] != 0 ? oldest_[slot] : nullptr;
  }

  /// Leaves the queues unchanged if it throws.
  void push(Keyed& node) {
    if (keys_ > mask_ / 2) [[unlikely]] {
      grow();
    }
    const std::uint32_t hash = hash_of(node.key);
    const std::size_t slot = find(node.key, hash);
    if (hashes_[slot] != 0) {
      node.next = oldest_[slot];
      node.previous = std::exchange(node.next->previous, &node);
      node.previous->next = &node;
    } else {
      hashes_[slot] = hash;
      node.next = node.previous = oldest_[slot] = &node;
      ++keys_;
    }
  }

  void erase(Keyed& node) noexcept {
    const std::size_t slot = find(node.key, hash_of(node.key));
    if (node.next == &node) {
      vacate(slot);
      return;
    }
    node.previous->next = node.next;
    node.next->previous = node.previous;
    if (oldest_[slot] == &node) {
      oldest_[slot] = node.next;
    }
  }

 private:
  // Enough for most programs never to grow.
  static constexpr std::size_t kFirstSlots = 256;

  // Folds a wide product, so that every bit of the key reaches the top ones. Never zero.
  [[nodiscard]] std::uint32_t hash_of(const Selector& key) const noexcept {
    constexpr std::uint64_t kSpread = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
    const std::uint64_t scope =
        reinterpret_cast<std::uintptr_t>(key.source) + key.channel + key.ignore;
    const __uint128_t product =
        __uint128_t{key.tag ^ seed_} * (scope ^ std::rotl(seed_, 32) ^ kSpread);
    const std::uint64_t mixed = static_cast<std::uint64_t>(product ^ (product >> 64)) * kSpread;
    return static_cast<std::uint32_t>(mixed >> 32) | 1;
  }

  [[nodiscard]] std::size_t home(std::uint32_t hash) const noexcept {
    return hash * (mask_ + 1) >> 32;
  }

  // The slot that holds `key`, or the empty one that would.
  [[nodiscard]] std::size_t find(const Selector& key, std::uint32_t hash) const noexcept {
    std::size_t slot = home(hash);
    while (hashes_[slot] != 0 && (hashes_[slot] != hash || oldest_[slot]->key != key)) {
      slot = (slot + 1) & mask_;
    }
    return slot;
  }

  // Moves up the keys that the gap would cut off from their homes.
  void vacate(std::size_t gap) noexcept {
    for (std::size_t slot = (gap + 1) & mask_; hashes_[slot] != 0; slot = (slot + 1) & mask_) {
      if (((slot - home(hashes_[slot])) & mask_) >= ((slot - gap) & mask_)) {
        hashes_[gap] = hashes_[slot];
        oldest_[gap] = oldest_[slot];
        gap = slot;
      }
    }
    hashes_[gap] = 0;
    --keys_;
  }

  void grow() {
    std::vector<std::uint32_t> hashes(2 * hashes_.size());
    std::vector<Keyed*> oldest(hashes.size());
    hashes_.swap(hashes);
    oldest_.swap(oldest);
    mask_ = hashes_.size() - 1;
    for (std::size_t old = 0; old < hashes.size(); ++old) {
      if (hashes[old] != 0) {
        const std::size_t slot = find(oldest[old]->key, hashes[old]);
        hashes_[slot] = hashes[old];
        oldest_[slot] = oldest[old];
      }
    }
  }

  std::vector<std::uint32_t> hashes_;  // Zero in an empty slot. At least half are empty.
  std::vector<Keyed*> oldest_;
  std::uint64_t seed_;
  std::size_t keys_ = 0;
  std::size_t mask_ = kFirstSlots - 1;
};

}  // namespace adverb::protocol
