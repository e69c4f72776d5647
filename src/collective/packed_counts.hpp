#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace adverb::collective {

/// How often each name has been used, in seven bytes a name. A count only ever grows.
class PackedCounts {
 public:
  /// Of a name's hash. Two names with the same hash count as one name, on every rank alike.
  static constexpr unsigned kNameBits = 48;
  static constexpr std::uint64_t kMostCount = 255;

  class Entry {
   public:
    Entry() = default;
    Entry(std::uint64_t name, std::uint64_t count) noexcept;

    [[nodiscard]] std::uint64_t name() const noexcept;
    [[nodiscard]] std::uint64_t count() const noexcept { return count_; }

   private:
    std::array<std::uint8_t, kNameBits / 8> name_{};
    std::uint8_t count_ = 0;
  };

  /// `entries` are in the order of their names. No count is lost if it throws.
  void add(std::vector<Entry> entries);
  /// Zero for a name that is not here.
  [[nodiscard]] std::uint64_t find(std::uint64_t name) const noexcept;

 private:
  // Each is sorted, and over twice as long as the next, so n entries are copied log n times.
  std::vector<std::vector<Entry>> runs_;
};

}  // namespace adverb::collective
