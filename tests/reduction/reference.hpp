// The contract of memory::Combination in plain scalar code, and inputs that try it.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "memory/combination.hpp"

namespace adverb::reference {

using Bytes = std::vector<std::uint8_t>;
using ConstBytes = std::span<const std::uint8_t>;
/// Its pointers and count are not used.
using Recipe = memory::Combination;

/// Every type with every reduction that it has. Averages come with several weights and divisors.
[[nodiscard]] std::vector<Recipe> recipes();
[[nodiscard]] std::string name_of(const Recipe& recipe);

[[nodiscard]] Bytes combine(const Recipe& recipe, ConstBytes left, ConstBytes right);
/// The bytes of the type's element that is nearest to each value.
[[nodiscard]] Bytes encode(std::uint32_t type, std::span<const double> values);

struct Operands {
  Bytes left;
  Bytes right;
};
/// Every pair of the type's edge cases, then random pairs. With `every_float`, each value of a
/// 16-bit float is on each side too.
[[nodiscard]] Operands operands(std::uint32_t type, bool every_float);

/// Names the first element that differs.
[[nodiscard]] testing::AssertionResult same(std::uint32_t type, ConstBytes found,
                                            ConstBytes wanted);

}  // namespace adverb::reference
