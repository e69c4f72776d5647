#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include "adverb/adverb.hpp"

namespace adverb::networks {

/// Runs an allreduce whose elements differ by rank, place and `round`. Throws if one is wrong.
inline void checked_sum(const Group& group, std::size_t count, std::uint64_t round) {
  const auto element = [&](int rank, std::size_t index) {
    return (index * 0x9e3779b97f4a7c15 + round) * (2 * static_cast<std::uint64_t>(rank) + 3);
  };
  std::vector<std::uint64_t> data(count);
  for (std::size_t index = 0; index < count; ++index) {
    data[index] = element(group.rank(), index);
  }
  group.allreduce(data, Reduction::sum).wait();
  for (std::size_t index = 0; index < count; ++index) {
    std::uint64_t expected = 0;
    for (int rank = 0; rank < group.size(); ++rank) {
      expected += element(rank, index);
    }
    if (data[index] != expected) {
      throw std::runtime_error("element " + std::to_string(index) + " of round " +
                               std::to_string(round) + " is wrong");
    }
  }
}

}  // namespace adverb::networks
