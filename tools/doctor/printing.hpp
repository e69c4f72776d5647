#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "tools/checks/report.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/host/choice.hpp"

namespace adverb::tools {

/// "1 error, 2 warnings", or "no fault found".
[[nodiscard]] std::string tally_of(const Report& report);
/// One line on whether RDMA works here.
[[nodiscard]] std::string verdict_of(const Choice& choice, const Report& report);

/// `verdict` in the colour of the gravest finding, and a newline.
[[nodiscard]] std::string verdict_text(const Terminal& terminal, const std::string& verdict,
                                       const Report& report);
/// The findings, then what was not checked.
[[nodiscard]] std::string report_text(const Terminal& terminal, const Report& report);

/// Null, or the device, port and GID index that the engine would use.
[[nodiscard]] nlohmann::ordered_json selected_json(const Choice& choice);
/// An object with `verdict`, `selected`, `findings` and `not_checked`.
[[nodiscard]] nlohmann::ordered_json report_json(const std::string& verdict, const Choice& choice,
                                                 const Report& report);

}  // namespace adverb::tools
