#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The values of settings, as people type them. Each parser takes trimmed text in any case, and
// returns nothing if it is bad or out of range. What `show_*` returns parses to the same value.
namespace adverb::engine {

/// Drops the spaces and the pair of quotes that scripts and env files leave around a value.
[[nodiscard]] std::string_view trimmed(std::string_view text);

/// Compares without regard to case, whatever the program's locale.
[[nodiscard]] bool same_word(std::string_view left, std::string_view right);

/// The items between commas, semicolons or blanks. Blanks beside a colon or after ^ or = part
/// nothing.
[[nodiscard]] std::vector<std::string> split_list(std::string_view text);

/// Decimal, or hexadecimal after "0x".
[[nodiscard]] std::optional<std::uint64_t> parse_integer(std::string_view text, std::uint64_t least,
                                                         std::uint64_t most);

/// "on", "yes", "true", "1", and their opposites.
[[nodiscard]] std::optional<bool> parse_switch(std::string_view text);

/// "4096", "64k", "64 KiB", "1.5MB". Every unit is a power of 1024. Rounds down to whole bytes.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);
[[nodiscard]] std::string show_size(std::uint64_t bytes);

/// "500ms", "30s", "2 min", "1.5h". A bare number is in seconds.
[[nodiscard]] std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
[[nodiscard]] std::string show_duration(std::chrono::milliseconds duration);

/// "40000-40050", "40000:40050", "40000..40050", "40000 - 40050, 41000". The result is ascending.
[[nodiscard]] std::optional<std::vector<std::uint16_t>> parse_ports(std::string_view text);
[[nodiscard]] std::string show_ports(const std::vector<std::uint16_t>& ports);

}  // namespace adverb::engine
