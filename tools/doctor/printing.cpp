#include "tools/doctor/printing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tools/cli/json.hpp"

namespace adverb::tools {
namespace {

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string finding_text(const Terminal& terminal, const Finding& finding) {
  constexpr std::array kStyles{Style::kRed, Style::kYellow, Style::kBold};
  const Style style = kStyles.at(static_cast<std::size_t>(finding.severity));
  std::string text = wrap(
      terminal.paint(style, name_of(finding.severity)) + ": ",
      fmt::format("{} {}", finding.subject, terminal.paint(Style::kFaint, "[" + finding.id + "]")),
      terminal.width, 4);
  text += wrap("  ", finding.evidence, terminal.width);
  text += wrap("  Fix: ", finding.fix, terminal.width, 2);
  // A command stays on one line, so that it can be pasted.
  for (const std::string& command : finding.commands) {
    text += fmt::format("    {}\n", terminal.paint(Style::kBold, command));
  }
  return text;
}

std::string not_checked_text(const Terminal& terminal, std::vector<NotChecked> left) {
  std::string text = "\nNot checked:\n";
  while (!left.empty()) {
    const std::string why = left.front().why;
    std::string ids;
    for (const NotChecked& check : left) {
      ids += check.why != why ? "" : (ids.empty() ? "" : ", ") + check.id;
    }
    text += wrap("  ", fmt::format("{}: {}", ids, why), terminal.width, 4);
    std::erase_if(left, [&](const NotChecked& check) { return check.why == why; });
  }
  return text;
}

}  // namespace

std::string tally_of(const Report& report) {
  const std::size_t errors = report.count(Severity::kError);
  const std::size_t warnings = report.count(Severity::kWarning);
  std::string tally = errors > 0 ? counted(errors, "error") : "";
  tally += warnings == 0 ? "" : (errors > 0 ? ", " : "") + counted(warnings, "warning");
  return tally.empty() ? "no fault found" : tally;
}

std::string verdict_of(const Choice& choice, const Report& report) {
  const std::size_t errors = report.count(Severity::kError);
  const std::string tally = tally_of(report);
  if (const PortFacts* port = choice.best()) {
    return fmt::format("{} {} ({}): {}.", errors > 0 ? "RDMA would use" : "RDMA is ready on",
                       port->name(), port->kind(), tally);
  }
  return errors > 0 ? fmt::format("RDMA cannot work on this host: {}.", tally)
                    : fmt::format("No RDMA port could be read: {}.", tally);
}

std::string verdict_text(const Terminal& terminal, const std::string& verdict,
                         const Report& report) {
  const Style style = report.count(Severity::kError) > 0     ? Style::kRed
                      : report.count(Severity::kWarning) > 0 ? Style::kYellow
                                                             : Style::kGreen;
  return terminal.paint(style, verdict) + "\n";
}

std::string report_text(const Terminal& terminal, const Report& report) {
  std::string text;
  for (const Finding& finding : report.findings()) {
    text += "\n" + finding_text(terminal, finding);
  }
  return report.not_checked().empty() ? text
                                      : text + not_checked_text(terminal, report.not_checked());
}

Json selected_json(const Choice& choice) {
  if (choice.ports.empty()) {
    return nullptr;
  }
  const Usable& best = choice.ports.front();
  return {{"device", best.port->device},
          {"port", best.port->number},
          {"gid_index", or_null(best.gid_index)}};
}

Json report_json(const std::string& verdict, const Choice& choice, const Report& report) {
  Json findings = Json::array();
  for (const Finding& finding : report.findings()) {
    std::string fix = finding.fix;
    for (const std::string& command : finding.commands) {
      fix.append("\n").append(command);
    }
    findings.push_back({{"id", finding.id},
                        {"severity", name_of(finding.severity)},
                        {"subject", finding.subject},
                        {"evidence", finding.evidence},
                        {"fix", fix},
                        {"live", finding.live}});
  }
  Json not_checked = Json::array();
  for (const NotChecked& check : report.not_checked()) {
    not_checked.push_back({{"id", check.id}, {"why", check.why}});
  }
  return {{"verdict", verdict},
          {"selected", selected_json(choice)},
          {"findings", findings},
          {"not_checked", not_checked}};
}

}  // namespace adverb::tools
