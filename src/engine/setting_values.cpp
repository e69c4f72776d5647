#include "engine/setting_values.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <memory>
#include <span>
#include <utility>

namespace adverb::engine {
namespace {

struct Unit {
  std::uint64_t scale;
  std::array<const char*, 6> names;  // The first is the one shown.
};

constexpr std::array<Unit, 5> kSizeUnits{{
    {1ULL << 40, {"TiB", "T", "TB", "Ti"}},
    {1ULL << 30, {"GiB", "G", "GB", "Gi"}},
    {1ULL << 20, {"MiB", "M", "MB", "Mi"}},
    {1ULL << 10, {"KiB", "K", "KB", "Ki"}},
    {1, {"", "B", "byte", "bytes"}},
}};

constexpr std::array<Unit, 4> kTimeUnits{{
    {3'600'000, {"h", "hr", "hour", "hours"}},
    {60'000, {"min", "m", "mins", "minute", "minutes"}},
    {1'000, {"s", "", "sec", "secs", "second", "seconds"}},
    {1, {"ms", "msec", "millisecond", "milliseconds"}},
}};

// ASCII spaces, then the no-break space and the byte-order mark that pasted text brings along.
constexpr std::array<std::string_view, 6> kBlanks{" ", "\t", "\r", "\n", "\u00a0", "\ufeff"};

std::string_view without_blanks(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view blank : kBlanks) {
      text.remove_prefix(text.starts_with(blank) ? blank.size() : 0);
      text.remove_suffix(text.ends_with(blank) ? blank.size() : 0);
    }
  }
  return text;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<std::uint64_t> whole_number(std::string_view text, int base) {
  std::uint64_t value = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base);
  return error == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

bool is_one_of(std::string_view word, std::span<const char* const> names) {
  return std::ranges::any_of(
      names, [&](const char* name) { return name != nullptr && same_word(word, name); });
}

std::optional<std::uint64_t> parse_quantity(std::string_view text, std::span<const Unit> units) {
  const std::string_view digits = take_digits(text);
  std::string_view fraction;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    fraction = take_digits(text);
  }
  const auto whole = digits.empty() && !fraction.empty() ? 0 : whole_number(digits, 10);
  const auto unit = std::ranges::find_if(
      units, [&](const Unit& one) { return is_one_of(without_blanks(text), one.names); });
  // The smallest unit has no fractions: "4.096" bytes may be a way to write 4096.
  if (!whole || unit == units.end() || (unit->scale == 1 && !fraction.empty())) {
    return std::nullopt;
  }
  std::uint64_t part = 0;
  for (auto digit = fraction.rbegin(); digit != fraction.rend(); ++digit) {
    part = (part + (*digit - '0') * unit->scale) / 10;
  }
  if (*whole > (std::numeric_limits<std::uint64_t>::max() - part) / unit->scale) {
    return std::nullopt;
  }
  return *whole * unit->scale + part;
}

std::string show_quantity(std::uint64_t value, std::span<const Unit> units) {
  const auto unit = std::find_if(units.begin(), units.end() - 1, [&](const Unit& one) {
    return value != 0 && value % one.scale == 0;
  });
  return std::to_string(value / unit->scale) + unit->names[0];
}

// Drops the first of `marks` that `text` starts with, and the blanks around it.
bool take_mark(std::string_view& text, std::initializer_list<std::string_view> marks) {
  text = without_blanks(text);
  const auto* const mark =
      std::ranges::find_if(marks, [&](auto one) { return text.starts_with(one); });
  if (mark != marks.end()) {
    text = without_blanks(text.substr(mark->size()));
  }
  return mark != marks.end();
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text = without_blanks(text);
  if (text.size() >= 2 && text.front() == text.back() && (text[0] == '"' || text[0] == '\'')) {
    return without_blanks(text.substr(1, text.size() - 2));
  }
  return text;
}

bool same_word(std::string_view left, std::string_view right) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::equal(left, right, {}, lower, lower);
}

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  bool open = false;  // The last item may go on.
  while (!text.empty()) {
    const std::size_t size = text.size();
    text = without_blanks(text);
    if (text.empty()) {
      break;
    }
    const char next = text.front();
    if (open && text.size() != size) {
      open = next == ':' || items.back().ends_with(':') || items.back().ends_with('^') ||
             items.back().ends_with('=');
    }
    text.remove_prefix(1);
    if (next == ',' || next == ';') {
      open = false;
    } else {
      (std::exchange(open, true) ? items.back() : items.emplace_back()) += next;
    }
  }
  return items;
}

std::optional<std::uint64_t> parse_integer(std::string_view text, std::uint64_t least,
                                           std::uint64_t most) {
  const auto value = same_word(text.substr(0, 2), "0x") ? whole_number(text.substr(2), 16)
                                                        : whole_number(text, 10);
  return value && *value >= least && *value <= most ? value : std::nullopt;
}

std::optional<bool> parse_switch(std::string_view text) {
  if (is_one_of(text, std::array{"on", "yes", "y", "true", "1"})) {
    return true;
  }
  if (is_one_of(text, std::array{"off", "no", "n", "false", "0"})) {
    return false;
  }
  return std::nullopt;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  return parse_quantity(text, kSizeUnits);
}

std::string show_size(std::uint64_t bytes) { return show_quantity(bytes, kSizeUnits); }

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const auto count = parse_quantity(text, kTimeUnits);
  if (!count || *count > static_cast<std::uint64_t>(std::chrono::milliseconds::max().count())) {
    return std::nullopt;
  }
  return std::chrono::milliseconds(*count);
}

std::string show_duration(std::chrono::milliseconds duration) {
  return show_quantity(duration.count(), kTimeUnits);
}

std::optional<std::vector<std::uint16_t>> parse_ports(std::string_view text) {
  constexpr std::uint64_t kLargest = 0xffff;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  do {
    const auto first = parse_integer(take_digits(text), 1, kLargest);
    // The marks of firewalld, iptables and Rust, and the en dash of pasted text.
    const bool is_range = take_mark(text, {"-", ":", "..", "\u2013"});
    const auto last = is_range ? parse_integer(take_digits(text), 1, kLargest) : first;
    if (!first || !last || *first > *last) {
      return std::nullopt;
    }
    ranges.emplace_back(*first, *last);
    take_mark(text, {"/tcp", "/TCP"});
    take_mark(text, {",", ";"});
  } while (!text.empty());
  std::ranges::sort(ranges);
  std::vector<std::uint16_t> ports;
  std::uint64_t port = 0;
  for (const auto& [first, last] : ranges) {
    for (port = std::max(port, first); port <= last; ++port) {
      ports.push_back(static_cast<std::uint16_t>(port));
    }
  }
  return ports;
}

std::string show_ports(const std::vector<std::uint16_t>& ports) {
  std::string text;
  for (auto first = ports.begin(); first != ports.end();) {
    auto last = std::adjacent_find(first, ports.end(), [](int a, int b) { return a + 1 != b; });
    last -= last == ports.end() ? 1 : 0;
    text.append(text.empty() ? "" : ",").append(std::to_string(*first));
    if (last != first) {
      text.append("-").append(std::to_string(*last));
    }
    first = last + 1;
  }
  return text;
}

}  // namespace adverb::engine
