// Bytes as a list of numbers, in which small ones take one byte and the extremes are near.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace adverb::fuzz {

class Script {
 public:
  explicit Script(std::string_view bytes) : rest_(bytes) {}

  /// The reverse of `next`, for seeds.
  [[nodiscard]] static std::string of(std::initializer_list<std::uint16_t> numbers) {
    std::string bytes;
    for (const std::uint16_t number : numbers) {
      if (number < kShort) {
        bytes += static_cast<char>(number);
      } else {
        bytes +=
            {static_cast<char>(kShort), static_cast<char>(number), static_cast<char>(number >> 8)};
      }
    }
    return bytes;
  }

  [[nodiscard]] bool ended() const { return rest_.empty(); }

  /// Zero after the end.
  std::uint64_t next() {
    const std::uint64_t first = fixed(1);
    if (first < kShort) {
      return first;
    }
    if (first < kPower) {
      return fixed(2);
    }
    if (first < kNegative) {
      return std::uint64_t{1} << (fixed(1) % 64);
    }
    return first < kLong ? ~fixed(1) : fixed(8);
  }

  /// Fewer at the end.
  std::string_view bytes(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

 private:
  // The first byte from which each longer form applies.
  static constexpr unsigned kShort = 0xe0;
  static constexpr unsigned kPower = 0xf0;
  static constexpr unsigned kNegative = 0xf6;
  static constexpr unsigned kLong = 0xfc;

  std::uint64_t fixed(std::size_t size) {
    std::uint64_t value = 0;
    bytes(size).copy(reinterpret_cast<char*>(&value), size);
    return value;
  }

  std::string_view rest_;
};

}  // namespace adverb::fuzz
