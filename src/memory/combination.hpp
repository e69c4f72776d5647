#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "adverb/adverb.h"

namespace adverb::memory {

[[nodiscard]] constexpr std::size_t size_of_type(std::uint32_t type) {
  return std::array<std::size_t, ADV_FLOAT64 + 1>{1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8}.at(type);
}

/// One step of a reduction: `to[i] = left[i] OP right[i]`. `to` may be either of the others.
///
/// Every processor and GPU must give the same bits, so:
/// - Integers wrap. Floats follow IEEE 754: nearest even, with subnormals, nothing fused.
/// - The 16-bit floats are widened to float32, and rounded once at the end.
/// - A minimum is `right < left ? right : left`, a maximum `right > left ? right : left`; both are
///   NaN if either operand is.
/// - A NaN in `to` has every bit set but the sign.
/// - An average is `(left * left_weight + right * right_weight) / divisor`. The weights are 1 for
///   every type but float16. For floats, they and the divisor are first converted to float32, or
///   to float64 for that type. An integer sum wraps first, and is then divided towards zero.
struct Combination {
  std::byte* to = nullptr;
  const std::byte* left = nullptr;
  const std::byte* right = nullptr;
  std::size_t count = 0;
  std::uint32_t type = ADV_UINT8;
  std::uint32_t reduction = ADV_SUM;
  std::uint32_t left_weight = 1;
  std::uint32_t right_weight = 1;
  std::uint32_t divisor = 1;  ///< It may not fit the type, so the division is wider.
};

}  // namespace adverb::memory
