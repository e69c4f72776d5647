#pragma once

#include <string>

namespace adverb::topology {

/// For messages: what `show` makes of each item, with commas between, or "none".
template <class Items, class Show>
[[nodiscard]] std::string list(const Items& items, Show show) {
  std::string text;
  for (const auto& item : items) {
    text += (text.empty() ? "" : ", ") + show(item);
  }
  return text.empty() ? "none" : text;
}

}  // namespace adverb::topology
