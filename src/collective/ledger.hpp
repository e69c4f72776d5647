#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace adverb::collective {

/// What tells a group from all others. Every member computes the same key, without a message.
struct GroupKey {
  /// What a channel has room for.
  static constexpr unsigned kIdBits = 38;
  static constexpr std::uint64_t kIdMask = (std::uint64_t{1} << kIdBits) - 1;

  /// A hash of the key.
  [[nodiscard]] std::uint64_t id() const noexcept;

  std::uint64_t members = 0;  ///< A hash of their engines' ids, in order.
  std::uint64_t name = 0;     ///< A hash of it, or zero for none.
  std::uint64_t ordinal = 0;  ///< How many groups had these members and this name before.
};

/// Counts the groups that an engine has made. The counts give a new group its
/// key, and tell a group that has been destroyed from one that has yet to be made.
///
/// Names that differ only in a number, such as "step-1" to "step-1000000", share one entry. Any
/// other name keeps seven bytes, since ranks that forgot it would disagree on its next key.
class Ledger {
 public:
  /// A lost peer may only have aborted its connection, and then comes back with its own counts.
  /// So a peer's counts go only once so many other peers have been lost since.
  static constexpr std::size_t kLostPeersKept = 256;

  Ledger();
  ~Ledger();

  [[nodiscard]] GroupKey next_key(std::span<const std::uint64_t> members,
                                  std::string_view name) const noexcept;
  /// Notes that the group with the `next_key` of these members has been made.
  void record(const GroupKey& key, std::span<const std::uint64_t> members);
  [[nodiscard]] bool has_made(const GroupKey& key) const noexcept {
    return key.ordinal < count(key);
  }

  /// The connection to this engine has ended, and no group or unread message needs the engine.
  void note_lost(std::uint64_t engine_id) noexcept;
  void note_found(std::uint64_t engine_id) noexcept;

 private:
  struct Counts;

  [[nodiscard]] std::uint64_t count(const GroupKey& key) const noexcept;

  std::unordered_map<std::uint64_t, std::unique_ptr<Counts>> by_members_;
  std::unordered_set<std::uint64_t> lost_lately_;
  std::unordered_set<std::uint64_t> lost_earlier_;
};

}  // namespace adverb::collective
