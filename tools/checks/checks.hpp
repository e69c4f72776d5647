// The checks of one host: pure functions from facts to findings.
#pragma once

#include <cstdint>
#include <optional>

#include "tools/checks/report.hpp"
#include "tools/host/choice.hpp"
#include "tools/host/facts.hpp"

namespace adverb::tools {

/// What the user says of the site and the job.
struct Expectations {
  std::optional<std::uint64_t> gigabits;  ///< Of the port that the engine picks.
  std::optional<std::uint64_t> peers;
};

/// What every check is given.
struct Case {
  /// A fault that is an error when it leaves no port, and `otherwise` beside a port that works.
  [[nodiscard]] Severity error_unless_spare(Severity otherwise) const {
    return choice.ports.empty() ? Severity::kError : otherwise;
  }
  /// Why a check that needs a call was not made.
  static constexpr const char* kNeedsLiveHost = "needs the live host";

  const Host& host;
  const Choice& choice;
  Expectations expected;
};

/// Runs all those below.
[[nodiscard]] Report check_host(const Case& given);

void check_stack(const Case& given, Report& report);
void check_process(const Case& given, Report& report);
void check_ports(const Case& given, Report& report);
void check_counters(const Case& given, Report& report);
void check_roce(const Case& given, Report& report);
void check_network(const Case& given, Report& report);
void check_placement(const Case& given, Report& report);
void check_gpus(const Case& given, Report& report);

}  // namespace adverb::tools
