#include "tools/checks/checks.hpp"

namespace adverb::tools {

Report check_host(const Case& given) {
  Report report;
  // Causes come before their effects.
  for (const auto check : {check_stack, check_process, check_ports, check_roce, check_counters,
                           check_placement, check_gpus, check_network}) {
    check(given, report);
  }
  if (!given.choice.ports.empty()) {
    for (const char* id : {"mtu-mismatch", "rail-unreachable"}) {
      report.skip(id, "needs a second host; see `adverb doctor --listen`");
    }
  }
  return report;
}

}  // namespace adverb::tools
