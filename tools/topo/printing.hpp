#pragma once

#include <string>

#include "tools/cli/terminal.hpp"
#include "tools/topo/layout.hpp"

namespace adverb::tools {

/// The tree, the table of distances with its legend, and each GPU's nearest card.
[[nodiscard]] std::string layout_text(const Terminal& terminal, const Layout& layout);

}  // namespace adverb::tools
