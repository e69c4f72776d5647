#include "perf/sizes.hpp"

#include <fmt/core.h>

#include <cctype>
#include <charconv>
#include <cmath>

namespace adverb::perf {
namespace {

constexpr std::string_view kPrefixes = "KMGT";
// Up to here a double holds every whole number.
constexpr double kExactLimit = 0x1p53;
constexpr std::uint64_t kLargestOfAll = 8 << 20;

}  // namespace

std::optional<std::uint64_t> parse_size(std::string_view text) {
  double number = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (parsed.ec != std::errc{} || text.starts_with('-')) {
    return std::nullopt;
  }
  std::string unit;
  for (const unsigned char c : std::string_view(parsed.ptr, text.end())) {
    if (c != ' ') {
      unit += static_cast<char>(std::toupper(c));
    }
  }
  const std::size_t prefix = unit.empty() ? std::string_view::npos : kPrefixes.find(unit.front());
  if (prefix != std::string_view::npos) {
    number = std::ldexp(number, 10 * static_cast<int>(prefix + 1));
    unit.erase(0, unit.size() > 1 && unit[1] == 'I' ? 2 : 1);
  } else if (text.find('.') != std::string_view::npos) {
    return std::nullopt;
  }
  const bool valid = (unit.empty() || unit == "B") && number < kExactLimit;
  return valid ? std::optional(static_cast<std::uint64_t>(number)) : std::nullopt;
}

std::string size_text(std::uint64_t bytes) {
  auto number = static_cast<double>(bytes);
  std::string unit = "B";
  for (std::size_t next = 0; number >= 1024 && next < kPrefixes.size(); ++next) {
    number /= 1024;
    unit = {kPrefixes[next], 'i', 'B'};
  }
  return fmt::format("{:g} {}", std::round(number * 100) / 100, unit);
}

std::vector<std::uint64_t> all_sizes() {
  std::vector<std::uint64_t> sizes;
  for (std::uint64_t size = 2; size <= kLargestOfAll; size *= 2) {
    sizes.push_back(size);
  }
  return sizes;
}

}  // namespace adverb::perf
