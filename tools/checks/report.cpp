#include "tools/checks/report.hpp"

#include <algorithm>
#include <array>

#include "os/text.hpp"

namespace adverb::tools {

const char* name_of(Severity severity) {
  return std::array{"error", "warning", "info"}.at(static_cast<std::size_t>(severity));
}

void Report::add(Finding finding) {
  for (std::string* text : {&finding.id, &finding.subject, &finding.evidence, &finding.fix}) {
    *text = os::printable(*text);
  }
  for (std::string& command : finding.commands) {
    command = os::printable(command);
  }
  const auto place = std::ranges::upper_bound(findings_, finding.severity, {}, &Finding::severity);
  findings_.insert(place, std::move(finding));
}

void Report::skip(const std::string& id, const std::string& why) {
  if (std::ranges::find(not_checked_, id, &NotChecked::id) == not_checked_.end()) {
    not_checked_.push_back({os::printable(id), os::printable(why)});
  }
}

std::size_t Report::count(Severity severity) const {
  return std::ranges::count(findings_, severity, &Finding::severity);
}

}  // namespace adverb::tools
