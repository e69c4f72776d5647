#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

namespace adverb::collective {

/// The pairs of a job on several hosts that connect before they need each other. Both ranks of a
/// pair dial, so one direction is enough. Any other rank can then be asked to dial back.
///
/// The first kFanOut ranks are all neighbours, and each rank has up to kFanOut children.
class RelayTree {
 public:
  /// A job of this size needs no relay, and no rank of a larger job has over twice as many
  /// neighbours.
  static constexpr std::uint32_t kFanOut = 8;

  /// `members` are the engines' ids, in the order of their ranks.
  explicit RelayTree(std::vector<std::uint64_t> members);

  [[nodiscard]] bool are_neighbours(std::uint64_t one, std::uint64_t other) const;
  /// From neighbour to neighbour, with both ends.
  [[nodiscard]] std::vector<std::uint64_t> route(std::uint64_t from, std::uint64_t to) const;

 private:
  std::vector<std::uint64_t> members_;
  std::unordered_map<std::uint64_t, std::uint32_t> ranks_;
};

}  // namespace adverb::collective
