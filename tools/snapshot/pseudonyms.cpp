#include "tools/snapshot/pseudonyms.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>

#include "os/random.hpp"
#include "tools/host/words.hpp"

namespace adverb::tools {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
constexpr std::size_t kGuidDigits = 16;
constexpr std::size_t kMacDigits = 12;

// Whether `text` has a letter or a digit at `at`, which may be outside it.
bool in_word(std::string_view text, std::size_t at) {
  return at < text.size() && std::isalnum(text[at] & 0xff) != 0;
}

bool is_one_of(std::string_view set, std::string_view text, std::size_t at) {
  return at < text.size() && set.find(text[at]) != std::string_view::npos;
}

std::string_view leading(std::string_view set, std::string_view text) {
  return text.substr(0, text.find_first_not_of(set));
}

std::uint64_t load(const topology::Address& address, std::size_t first) {
  std::uint64_t word = 0;
  for (std::size_t index = first; index < first + 8; ++index) {
    word = word << 8 | address[index];
  }
  return word;
}

void store(std::uint64_t word, topology::Address& address, std::size_t first) {
  for (std::size_t index = 0; index < 8; ++index) {
    address[first + index] = static_cast<std::uint8_t>(word >> (56 - 8 * index));
  }
}

// The length of the groups of `width` hexadecimal digits that `text` starts with, and their digits.
std::pair<std::size_t, std::string> groups(std::string_view text, std::size_t width) {
  std::string digits;
  std::size_t end = 0;
  for (std::size_t at = 0; leading(kHexDigits, text.substr(at)).size() == width; at = end + 1) {
    digits += text.substr(at, width);
    end = at + width;
    if (!is_one_of(":-", text, end)) {
      break;
    }
  }
  return {end, digits};
}

}  // namespace

std::uint64_t Scrambler::operator()(std::uint64_t word) {
  std::uint64_t result = word;
  for (int known = 0; known < 64; ++known) {
    const bool free = std::ranges::none_of(fixed_, [&](const Prefix& prefix) {
      return known < prefix.length && std::countl_zero(word ^ prefix.word) >= known;
    });
    if (free) {
      const auto [flip, is_new] = flips_.try_emplace({word >> 1 >> (63 - known), known});
      flip->second = is_new ? (os::random_id() >> 32 & 1) != 0 : flip->second;
      result ^= static_cast<std::uint64_t>(flip->second) << (63 - known);
    }
  }
  return result;
}

Pseudonyms::Pseudonyms()
    : ipv4_{{0, 32},
            {0x7fULL << 56, 8},     // Loopback.
            {0xa9feULL << 48, 32},  // Link-local, and the route to it.
            {0xeULL << 60, 4},      // Multicast.
            {UINT64_MAX, 32}},
      subnets_{{0, 64}, {0xfe80ULL << 48, 64}, {0xffULL << 56, 8}},
      ids_{{0, 64}} {}

std::string Pseudonyms::host(std::string_view name) {
  const std::string key = lower(name);
  if (key.empty() || key == "localhost" || key == "localhost.localdomain") {
    return std::string(name);
  }
  while (!hosts_.contains(key)) {
    std::string fresh = fmt::format("host-{:05x}", os::random_id() >> 44);
    if (std::ranges::none_of(hosts_, [&](const auto& other) { return other.second == fresh; })) {
      hosts_[key] = std::move(fresh);
    }
  }
  return hosts_[key];
}

std::uint32_t Pseudonyms::ipv4(std::uint32_t address) {
  return address >> 24 == IN_LOOPBACKNET
             ? address
             : static_cast<std::uint32_t>(ipv4_(std::uint64_t{address} << 32) >> 32);
}

topology::Address Pseudonyms::ipv6(topology::Address address) {
  const std::uint64_t id = load(address, 8);
  if (topology::scope_of(address) == topology::Scope::kIpv4) {
    store(id >> 32 << 32 | ipv4(static_cast<std::uint32_t>(id)), address, 8);
  } else {
    store(subnets_(load(address, 0)), address, 0);
    store(ids_(id), address, 8);
  }
  return address;
}

std::string Pseudonyms::names(std::string_view text) const {
  const std::string folded = lower(text);
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    Match longest;
    for (const auto& [name, stand_in] : hosts_) {
      // A name of digits alone would match counters and sizes.
      if (!in_word(text, at - 1) && folded.compare(at, name.size(), name) == 0 &&
          !in_word(text, at + name.size()) && name.size() > longest.length &&
          leading(kDigits, name) != name) {
        longest = {name.size(), stand_in};
      }
    }
    result += longest.length > 0 ? longest.replacement : text.substr(at, 1);
    at += std::max<std::size_t>(longest.length, 1);
  }
  return result;
}

Pseudonyms::Match Pseudonyms::match_ipv4(std::string_view text) {
  std::uint32_t address = 0;
  std::size_t at = 0;
  for (int part = 0; part < 4; ++part) {
    if (part > 0 && !is_one_of(".", text, at++)) {
      return {};
    }
    const std::string_view digits = leading(kDigits, text.substr(at));
    const std::uint64_t byte = leading_number(digits).value_or(UINT64_MAX);
    if (byte > UINT8_MAX) {
      return {};
    }
    address = address << 8 | static_cast<std::uint32_t>(byte);
    at += digits.size();
  }
  const std::uint32_t masked = ipv4(address);
  return {at, fmt::format("{}.{}.{}.{}", masked >> 24, masked >> 16 & 0xff, masked >> 8 & 0xff,
                          masked & 0xff)};
}

Pseudonyms::Match Pseudonyms::match_ipv6(std::string_view text) {
  constexpr std::size_t kUnshortened = 39;
  std::string candidate(leading("0123456789abcdefABCDEF:.", text.substr(0, INET6_ADDRSTRLEN)));
  for (topology::Address address; contains(candidate, ":"); candidate.pop_back()) {
    if (in_word(text, candidate.size()) ||
        inet_pton(AF_INET6, candidate.c_str(), address.data()) != 1) {
      continue;
    }
    address = ipv6(address);
    std::string shown;
    if (candidate.size() == kUnshortened) {  // As sysfs has GIDs.
      for (std::size_t at = 0; at < address.size(); at += 2) {
        shown += fmt::format("{}{:02x}{:02x}", at > 0 ? ":" : "", address[at], address[at + 1]);
      }
    } else {
      shown = topology::scope_of(address) == topology::Scope::kIpv4 ? "::ffff:" : "";
      shown += topology::to_text(address);
    }
    return {candidate.size(), shown};
  }
  return {};
}

// 0c:42:a1:d3:e4:f5, IPoIB's twenty bytes, 0c42:a103:00d3:e4f5 and 0x0c42a10300d3e4f5.
Pseudonyms::Match Pseudonyms::match_hardware(std::string_view text) {
  const std::size_t start = text.starts_with("0x") ? 2 : 0;
  const std::size_t width = leading(kHexDigits, text.substr(start)).size();
  if (width != 2 && width != 4 && width != kGuidDigits) {
    return {};
  }
  const auto [length, digits] = groups(text.substr(start), width);
  if (width == 2 ? digits.size() < kMacDigits : digits.size() != kGuidDigits) {
    return {};
  }
  std::string masked;
  for (std::size_t at = 0; at < digits.size(); at += kGuidDigits) {
    std::string word = digits.substr(at, kGuidDigits);
    word.resize(kGuidDigits, '0');
    masked += fmt::format("{:016x}", ids_(leading_number(word, 16).value_or(0)));
  }
  std::string shown(text.substr(0, start + length));
  for (std::size_t at = start, next = 0; at < shown.size(); ++at) {
    shown[at] = is_one_of(kHexDigits, shown, at) ? masked[next++] : shown[at];
  }
  return {shown.size(), shown};
}

// udev names an interface after its MAC address, and an RDMA device after its GUID.
Pseudonyms::Match Pseudonyms::match_name_suffix(std::string_view text) {
  const std::string_view digits = leading(kHexDigits, text);
  if (digits.size() < kMacDigits) {
    return {};
  }
  const std::size_t number = suffixes_.emplace(digits, suffixes_.size() + 1).first->second;
  return {digits.size(), fmt::format("{:0{}}", number, digits.size())};
}

std::string Pseudonyms::addresses(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    Match match;
    if (!in_word(text, at - 1)) {
      // Four groups are a GUID unless they start an IPv6 address.
      match =
          std::max(match_hardware(rest), match_ipv6(rest),
                   [](const Match& one, const Match& other) { return one.length < other.length; });
    } else if (text[at - 1] == 'x' && in_word(text, at - 2) && text[at - 2] != '0') {
      match = match_name_suffix(rest);
    }
    if (match.length == 0 && !is_one_of(kDigits, text, at - 1)) {
      match = match_ipv4(rest);
    }
    result += match.length > 0 ? match.replacement : rest.substr(0, 1);
    at += std::max<std::size_t>(match.length, 1);
  }
  return result;
}

}  // namespace adverb::tools
