#include "perf/pattern.hpp"

#include <fmt/core.h>

#include <cstring>

namespace adverb::perf {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
// 2^64 over the golden ratio. It is odd, so no word repeats within a message.
constexpr std::uint64_t kStep = 0x9e3779b97f4a7c15;

// Spreads every input bit into the low bytes, which are all that a short message has.
std::uint64_t first_word(std::uint64_t size, std::uint64_t number, Side author) {
  std::uint64_t word = kStep;
  for (const std::uint64_t part : {number, size, static_cast<std::uint64_t>(author)}) {
    word = (word ^ part) * kStep;
    word ^= word >> 32;
  }
  return word;
}

}  // namespace

void fill_pattern(std::span<std::byte> message, std::uint64_t number, Side author) {
  std::uint64_t word = first_word(message.size(), number, author);
  std::byte* next = message.data();
  std::size_t left = message.size();
  for (; left >= kWord; left -= kWord, next += kWord, word += kStep) {
    std::memcpy(next, &word, kWord);
  }
  if (left != 0) {
    std::memcpy(next, &word, left);
  }
}

std::optional<std::string> find_mismatch(std::span<const std::byte> message, std::uint64_t number,
                                         Side author) {
  std::uint64_t word = first_word(message.size(), number, author);
  const std::byte* const data = message.data();
  const std::size_t size = message.size();
  std::size_t offset = 0;
  for (; size - offset >= kWord && std::memcmp(data + offset, &word, kWord) == 0; offset += kWord) {
    word += kStep;
  }
  for (const std::byte expected : std::as_bytes(std::span(&word, 1))) {
    if (offset == size) {
      break;
    }
    if (data[offset] != expected) {
      return fmt::format(
          "check failed: message {} of {} bytes from the {} has {:#04x} at offset {}, not {:#04x}.",
          number, size, name_of(author), std::to_integer<int>(data[offset]), offset,
          std::to_integer<int>(expected));
    }
    ++offset;
  }
  return std::nullopt;
}

}  // namespace adverb::perf
