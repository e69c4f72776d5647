// The messages between two doctors, as bytes. Writing cuts what is too long. Reading checks every
// count and value, and makes all text safe to print.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tools/checks/report.hpp"
#include "tools/pair/summary.hpp"

namespace adverb::tools {

/// No message is longer.
inline constexpr std::size_t kMostMessageBytes = std::size_t{1} << 20;

/// Each side's first message. Change the number whenever any message changes.
inline constexpr std::string_view kGreeting = "adverb doctor 1";

/// Why a peer that opens with `greeting` will not do, as the rest of a sentence about it, or "".
[[nodiscard]] std::string objection_to(std::string_view greeting);

/// How one side's part in a step of a trial ended.
struct Note {
  enum class Ending : std::uint8_t { kPassed, kFailed, kUnreachable, kAbandoned };

  Ending ending = Ending::kPassed;
  std::string reason;
  std::uint64_t engine = 0;  ///< Its id.
  std::uint16_t port = 0;    ///< Where that engine listens.
  std::uint32_t bytes = 0;   ///< The size of its writes.
  std::uint64_t bits_per_second = 0;
  std::string key;
};

[[nodiscard]] std::string encode(const Summary& summary);
[[nodiscard]] std::string encode(const Report& report);
[[nodiscard]] std::string encode(const Note& note);

// These throw std::runtime_error.
[[nodiscard]] Summary decode_summary(std::string bytes);
[[nodiscard]] Report decode_report(std::string bytes);
[[nodiscard]] Note decode_note(std::string bytes);

}  // namespace adverb::tools
