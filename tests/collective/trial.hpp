#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "adverb/adverb.h"

namespace adverb::test {

/// One collective on uint32, for any rank: its inputs, and what a plain loop makes of them.
struct Trial {
  /// The buffers of one rank, between guards.
  struct Buffers {
    Buffers(const Trial& trial, std::uint32_t rank);
    Buffers(Buffers&&) = default;

    /// The output is right, and nothing else has changed.
    [[nodiscard]] testing::AssertionResult check() const;

    std::string name;
    std::vector<std::uint32_t> memory;
    std::vector<std::uint32_t> expected;
    std::vector<std::uint64_t> counts;
    std::vector<std::uint64_t> output_counts;
    adv_collective call = ADV_INIT(adv_collective);
  };

  /// Every operation, even and uneven, in place and not, with roots that go round.
  [[nodiscard]] static std::vector<Trial> all(std::uint32_t size, std::uint64_t count);

  [[nodiscard]] std::string text() const;

  std::uint32_t size = 1;
  std::uint32_t operation = ADV_BARRIER;
  std::uint64_t count = 0;
  std::uint32_t root = 0;
  bool uneven = false;  ///< Then blocks have up to `count` elements, and some may have none.
  bool in_place = false;
  std::uint32_t reduction = ADV_SUM;  ///< Or the average.
};

}  // namespace adverb::test
