#include "collective/relay_tree.hpp"

#include <algorithm>

namespace adverb::collective {
namespace {

// For `lower` below `higher`.
bool share_edge(std::uint32_t lower, std::uint32_t higher) {
  return higher < RelayTree::kFanOut || lower + 1 == higher / RelayTree::kFanOut;
}

}  // namespace

RelayTree::RelayTree(std::vector<std::uint64_t> members) : members_(std::move(members)) {
  for (std::uint32_t rank = 0; rank < members_.size(); ++rank) {
    ranks_.emplace(members_[rank], rank);
  }
}

bool RelayTree::are_neighbours(std::uint64_t one, std::uint64_t other) const {
  const auto [lower, higher] = std::minmax(ranks_.at(one), ranks_.at(other));
  return lower != higher && share_edge(lower, higher);
}

std::vector<std::uint64_t> RelayTree::route(std::uint64_t from, std::uint64_t to) const {
  std::vector<std::uint64_t> up{from};
  std::vector<std::uint64_t> down{to};
  while (up.back() != down.back() && !are_neighbours(up.back(), down.back())) {
    auto& deeper = ranks_.at(up.back()) > ranks_.at(down.back()) ? up : down;
    deeper.push_back(members_[(ranks_.at(deeper.back()) / kFanOut) - 1]);
  }
  up.insert(up.end(), down.rbegin() + (up.back() == down.back() ? 1 : 0), down.rend());
  return up;
}

}  // namespace adverb::collective
