// The checks of two hosts: pure functions from summaries and trials to findings.
#pragma once

#include <span>

#include "tools/checks/report.hpp"
#include "tools/pair/trial.hpp"

namespace adverb::tools {

/// Where the hosts differ. The trials only tell which ports are partners.
void compare_hosts(const Hosts& hosts, std::span<const Trial> trials, Report& report);

/// Where and why transfers stop, or are slow.
void judge_trials(const Hosts& hosts, std::span<const Trial> trials, Report& report);

}  // namespace adverb::tools
