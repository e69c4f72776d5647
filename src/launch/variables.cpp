#include "launch/variables.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include "engine/setting_values.hpp"
#include "launch/words.hpp"
#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::launch {

Variables Variables::of_this_process() {
  std::vector<std::string> entries;
  for (const char* const* next = environ; next != nullptr && *next != nullptr; ++next) {
    entries.emplace_back(*next);
  }
  return Variables(std::move(entries));
}

std::string_view Variables::text(std::string_view name) const {
  for (const std::string_view entry : entries_) {
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) {
      return engine::trimmed(entry.substr(name.size() + 1));
    }
  }
  return {};
}

std::uint32_t Variables::number(std::string_view name, std::uint32_t least,
                                std::uint32_t most) const {
  const auto value = to_number(text(name));
  if (!value || *value < least || *value > most) {
    refuse(name, fmt::format("a number from {} to {}", least, most));
  }
  return static_cast<std::uint32_t>(*value);
}

void Variables::refuse(std::string_view name, std::string_view takes) const {
  throw os::Error(
      ADV_ERR_BAD_SETTING,
      fmt::format("{} is {}. It must be {}.", name,
                  has(name) ? '"' + os::printable(text(name)) + '"' : "not set", takes));
}

}  // namespace adverb::launch
