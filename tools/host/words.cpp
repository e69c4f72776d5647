#include "tools/host/words.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>

namespace adverb::tools {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const std::string_view part = text.substr(
        0, separators.size() == 1 ? text.find(separators[0]) : text.find_first_of(separators));
    if (!part.empty()) {
      parts.push_back(part);
    }
    text.remove_prefix(std::min(text.size(), part.size() + 1));
  }
  return parts;
}

std::string lower(std::string_view text) {
  std::string result(text);
  std::ranges::transform(result, result.begin(),
                         [](char c) { return static_cast<char>(std::tolower(c & 0xff)); });
  return result;
}

std::string base_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));
}

std::optional<std::uint64_t> leading_number(std::string_view text, int base) {
  text = trim(text);
  if (text.starts_with("0x")) {
    text.remove_prefix(2);
    base = 16;
  }
  std::uint64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

double leading_fraction(std::string_view text) {
  constexpr double kLargest = 1e6;  // No rate comes near, and it keeps the arithmetic in range.
  text = trim(text);
  double number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  return number > 0 && number < kLargest ? number : 0;
}

std::set<unsigned> cpus_in(std::string_view list) {
  constexpr std::uint64_t kLastCpu = 8191;  // As in the largest kernels.
  std::set<unsigned> cpus;
  for (const std::string_view range : split(list, ",")) {
    const auto first = leading_number(range);
    const auto last = leading_number(range.substr(range.find('-') + 1));
    for (std::uint64_t cpu = first.value_or(kLastCpu + 1); cpu <= last && cpu <= kLastCpu; ++cpu) {
      cpus.insert(static_cast<unsigned>(cpu));
    }
  }
  return cpus;
}

bool comes_before(const std::string& first, const std::string& second) {
  return strverscmp(first.c_str(), second.c_str()) < 0;
}

}  // namespace adverb::tools
