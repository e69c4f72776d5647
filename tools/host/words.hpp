// Takes apart the text of the kernel's files.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace adverb::tools {

[[nodiscard]] std::string_view trim(std::string_view text);
/// The parts between any of `separators` that are not empty.
[[nodiscard]] std::vector<std::string_view> split(std::string_view text,
                                                  std::string_view separators = " \t\n");
[[nodiscard]] inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}
[[nodiscard]] std::string lower(std::string_view text);
/// What follows the last slash.
[[nodiscard]] std::string base_name(std::string_view path);

/// The number that `text` starts with. After 0x it is hexadecimal.
[[nodiscard]] std::optional<std::uint64_t> leading_number(std::string_view text, int base = 10);
/// The same for "2.5 GT/s", or 0.
[[nodiscard]] double leading_fraction(std::string_view text);

/// The CPUs in a list such as "0-3,8".
[[nodiscard]] std::set<unsigned> cpus_in(std::string_view list);

/// The order of names in which mlx5_2 is before mlx5_10.
[[nodiscard]] bool comes_before(const std::string& first, const std::string& second);

}  // namespace adverb::tools
