#pragma once

#include <string>

#include "tools/cli/terminal.hpp"
#include "tools/watch/traffic.hpp"

namespace adverb::tools {

/// Which way the traffic goes, in a sentence or two.
[[nodiscard]] std::string verdict_of(const Traffic& traffic);

/// A table of rates, what is amiss, and the verdict.
[[nodiscard]] std::string traffic_text(const Terminal& terminal, const Traffic& traffic);

/// The totals, in Prometheus' text exposition format.
[[nodiscard]] std::string prometheus_text(const Sample& sample);

}  // namespace adverb::tools
