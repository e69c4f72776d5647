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
  Keyed* chain =
      nullptr;  ///< For the oldest, the bucket's next key. For the rest, the node itself.
};

/// A first-in, first-out queue for each key, all in constant time, however long any queue is.
class KeyedQueues {
 public:
  /// A secret `seed` keeps peers from choosing tags that collide.
  explicit KeyedQueues(std::uint64_t seed) : buckets_(kFirstBuckets), seed_(seed) {}

  [[nodiscard]] Keyed* front(const Selector& key) noexcept { return *find(key); }

  /// Leaves the queues unchanged if it throws.
  void push(Keyed& node) {
    if (keys_ == buckets_.size()) [[unlikely]] {
      grow();
    }
    Keyed** const slot = find(node.key);
    if (Keyed* const oldest = *slot) {
      node.chain = &node;
      node.next = oldest;
      node.previous = std::exchange(oldest->previous, &node);
      node.previous->next = &node;
    } else {
      node.chain = nullptr;
      node.next = node.previous = *slot = &node;
      ++keys_;
    }
  }

  void erase(Keyed& node) noexcept {
    if (node.next == &node) {
      *find(node.key) = node.chain;
      --keys_;
      return;
    }
    node.previous->next = node.next;
    node.next->previous = node.previous;
    if (node.chain != &node) {
      *find(node.key) = node.next;
      node.next->chain = node.chain;
    }
  }

 private:
  // Enough for most programs never to grow.
  static constexpr std::size_t kFirstBuckets = 256;

  // Folds a wide product, so that every bit of the key reaches the top ones.
  [[nodiscard]] std::size_t bucket(const Selector& key) const noexcept {
    constexpr std::uint64_t kSpread = 0x9e3779b97f4a7c15;  // 2^64 over the golden ratio.
    const std::uint64_t scope =
        reinterpret_cast<std::uintptr_t>(key.source) + key.channel + key.ignore;
    const __uint128_t product =
        __uint128_t{key.tag ^ seed_} * (scope ^ std::rotl(seed_, 32) ^ kSpread);
    return static_cast<std::uint64_t>(product ^ (product >> 64)) * kSpread >> shift_;
  }

  // The pointer to the oldest node with `key`, or the null one that ends its bucket.
  [[nodiscard]] Keyed** find(const Selector& key) noexcept {
    Keyed** slot = &buckets_[bucket(key)];
    while (*slot != nullptr && (*slot)->key != key) {
      slot = &(*slot)->chain;
    }
    return slot;
  }

  void grow() {
    const auto old = std::exchange(buckets_, std::vector<Keyed*>(buckets_.size() * 2));
    --shift_;
    for (Keyed* node : old) {
      while (node != nullptr) {
        Keyed* const moved = std::exchange(node, node->chain);
        moved->chain = std::exchange(buckets_[bucket(moved->key)], moved);
      }
    }
  }

  std::vector<Keyed*> buckets_;
  std::uint64_t seed_;
  std::size_t keys_ = 0;
  int shift_ = 64 - std::countr_zero(kFirstBuckets);
};

}  // namespace adverb::protocol
