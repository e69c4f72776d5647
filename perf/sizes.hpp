#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::perf {

/// "4096", "4k", "4 KiB", "1.5M", "5G". Units are powers of 1024; a fraction needs one, and is
/// rounded down. Returns nothing for anything else, and from 8 PiB up.
[[nodiscard]] std::optional<std::uint64_t> parse_size(std::string_view text);

/// "100 B", "64 KiB", "1.5 GiB".
[[nodiscard]] std::string size_text(std::uint64_t bytes);

/// The sizes of perftest's -a.
[[nodiscard]] std::vector<std::uint64_t> all_sizes();

}  // namespace adverb::perf
