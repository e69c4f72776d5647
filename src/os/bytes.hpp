#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace adverb::os {

inline constexpr std::size_t kShortCopy = 32;

/// Copies up to kShortCopy bytes as two overlapping parts. Unlike memcpy it makes no call, for
/// which its caller would have to save registers.
inline void copy_short(void* to, const void* from, std::size_t size) noexcept {
  const auto both_ends = [&](std::size_t part) {
    std::memcpy(to, from, part);
    std::memcpy(static_cast<std::byte*>(to) + size - part,
                static_cast<const std::byte*>(from) + size - part, part);
  };
  if (size - 8 <= 8) [[likely]] {
    both_ends(8);
  } else if (size > 16) {
    both_ends(16);
  } else if (size >= 4) {
    both_ends(4);
  } else if (size >= 2) {
    both_ends(2);
  } else if (size == 1) {
    std::memcpy(to, from, 1);
  }
}

/// As memcpy, but either pointer may be null for no bytes.
inline void copy_bytes(void* to, const void* from, std::size_t size) noexcept {
  if (size <= kShortCopy) [[likely]] {
    copy_short(to, from, size);
  } else {
    std::memcpy(to, from, size);
  }
}

}  // namespace adverb::os
