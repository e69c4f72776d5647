#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "perf/options.hpp"

namespace adverb::perf {

/// What both sides must agree on, as lines of text. `protocol` is the setting in force.
[[nodiscard]] std::string terms_of(const Options& options, std::string_view protocol);

/// Says how the two sides' terms differ, if they do. Either may be any bytes.
[[nodiscard]] std::optional<std::string> disagreement(std::string_view server,
                                                      std::string_view client);

}  // namespace adverb::perf
