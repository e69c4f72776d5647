#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace adverb::launch {

/// The environment variables of one process.
class Variables {
 public:
  /// Each entry is "NAME=value". Of two with one name, the first counts.
  explicit Variables(std::vector<std::string> entries) : entries_(std::move(entries)) {}
  [[nodiscard]] static Variables of_this_process();

  /// Trimmed, and empty if the variable is not set.
  [[nodiscard]] std::string_view text(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return !text(name).empty(); }

  /// These two throw an os::Error (ADV_ERR_BAD_SETTING) that says what the variable takes.
  [[nodiscard]] std::uint32_t number(std::string_view name, std::uint32_t least,
                                     std::uint32_t most) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view takes) const;

 private:
  std::vector<std::string> entries_;
};

}  // namespace adverb::launch
