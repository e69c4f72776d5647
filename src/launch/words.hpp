#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// The launchers' protocols and ours are words between spaces.
namespace adverb::launch {

/// Removes the first word and the separator after it.
std::string_view take_word(std::string_view& text, char separator = ' ') noexcept;
/// Only decimal digits.
[[nodiscard]] std::optional<std::uint64_t> to_number(std::string_view text) noexcept;

[[nodiscard]] std::string to_hex(std::string_view bytes);
[[nodiscard]] std::optional<std::string> from_hex(std::string_view text);

/// The same in every build, unlike std::hash.
[[nodiscard]] std::uint64_t hash_of(std::string_view bytes) noexcept;

/// Whether it has the form of a host name or an IP address.
[[nodiscard]] bool is_host(const std::string& text);
/// "node:7471" or "[::1]:7471".
[[nodiscard]] std::string host_and_port(const std::string& host, std::uint16_t port);

}  // namespace adverb::launch
