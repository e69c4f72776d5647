#pragma once

#include <span>
#include <string_view>

#include "engine/settings.hpp"

namespace adverb::engine {

/// The setting that somebody who typed `name`, without the prefix, most likely meant.
[[nodiscard]] const Setting& nearest_setting(std::string_view name, std::span<const Setting> table);

}  // namespace adverb::engine
