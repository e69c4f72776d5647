#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace adverb::perf {

enum class Side { kServer, kClient };

[[nodiscard]] constexpr Side other(Side side) {
  return side == Side::kServer ? Side::kClient : Side::kServer;
}
[[nodiscard]] constexpr const char* name_of(Side side) {
  return side == Side::kServer ? "server" : "client";
}

/// Writes bytes that depend on their offset, and on the message's number, length and author.
void fill_pattern(std::span<std::byte> message, std::uint64_t number, Side author);

/// Describes the first byte that differs from what `fill_pattern` writes, if there is one.
[[nodiscard]] std::optional<std::string> find_mismatch(std::span<const std::byte> message,
                                                       std::uint64_t number, Side author);

}  // namespace adverb::perf
