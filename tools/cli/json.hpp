#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "perf/text.hpp"

namespace adverb::tools {

using Json = nlohmann::ordered_json;

template <class Value>
[[nodiscard]] Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

/// Prints ASCII only, so no text in it can control a terminal. An `indent` of -1 gives one line.
inline void print_json(const Json& document, int indent = 2) {
  perf::print_now(document.dump(indent, ' ', true, Json::error_handler_t::replace) + "\n");
}

}  // namespace adverb::tools
