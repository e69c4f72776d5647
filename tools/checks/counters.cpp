#include "tools/checks/counters.hpp"

#include <fmt/core.h>

#include "tools/checks/checks.hpp"
#include "tools/cli/terminal.hpp"

namespace adverb::tools {
namespace {

// Adds "name by 3" to `text` if that counter rose.
void note_rise(const PortFacts& port, std::string_view name, std::string& text) {
  if (port.growth) {
    if (const auto rise = port.growth->counters.find(std::string(name));
        rise != port.growth->counters.end()) {
      text += fmt::format("{} {} rose by {}", text.empty() ? "" : ",", name, rise->second);
    }
  }
}

void check_link(const PortFacts& port, Report& report) {
  std::string risen;
  std::string stuck;
  for (const auto& [name, most] : kLinkCounters) {
    note_rise(port, name, risen);
    if (const auto counter = port.counters.find(std::string(name));
        counter != port.counters.end() && counter->second == most) {
      stuck += fmt::format("{}{} is {}", stuck.empty() ? "" : ", ", name, most);
    }
  }
  if (!risen.empty()) {
    report.add(
        {.id = "link-errors",
         .severity = Severity::kWarning,
         .subject = port.name(),
         .evidence = fmt::format("In {:.2f} s{}.", port.growth->seconds, risen),
         .fix = "Clean, reseat or replace the cable, or try another switch port. To follow it:",
         .commands = {"adverb watch"},
         .live = true});
  }
  if (!stuck.empty() && port.active()) {
    report.add({.id = "link-errors",
                .severity = Severity::kWarning,
                .subject = port.name(),
                .evidence = stuck + ". That is the largest value, so new errors do not show.",
                .fix = "Reset the counters. If they rise again, clean or replace the cable.",
                .commands = {fmt::format("sudo perfquery -R -C {} -P {}", shell_word(port.device),
                                         port.number)}});
  }
}

void check_loss(const PortFacts& port, Report& report) {
  std::string risen;
  for (const std::string_view name : kLossCounters) {
    note_rise(port, name, risen);
  }
  if (risen.empty()) {
    return;
  }
  Finding finding{.id = "packet-loss",
                  .severity = Severity::kWarning,
                  .subject = port.name(),
                  .evidence = fmt::format("Packets are being lost and sent again. In {:.2f} s{}.",
                                          port.growth->seconds, risen),
                  .live = true};
  if (port.is(topology::Fabric::kInfiniBand)) {
    finding.fix = "Look for a bad link or a stalled host on the path.";
    finding.commands = {"sudo ibqueryerrors"};
  } else {
    finding.fix = "Enable PFC and ECN for RDMA's priority, on the cards and on the switches.";
    if (!port.interface.empty()) {
      finding.commands = {"dcb pfc show dev " + shell_word(port.interface)};
    }
  }
  report.add(std::move(finding));
}

}  // namespace

void check_counters(const Case& given, Report& report) {
  for (const PortFacts* port : given.host.ports()) {
    check_link(*port, report);
    check_loss(*port, report);
    if (port->active() && (port->counters.empty() || !port->growth)) {
      for (const char* id : {"link-errors", "packet-loss"}) {
        report.skip(id, !port->growth
                            ? "needs two looks at the counters"
                            : fmt::format("the counters of {} cannot be read", port->name()));
      }
    }
  }
}

}  // namespace adverb::tools
