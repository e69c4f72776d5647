#pragma once

#include <string>

#include "tools/cli/terminal.hpp"
#include "tools/pair/examine.hpp"

namespace adverb::tools {

/// No pair works, or some finding is an error.
[[nodiscard]] bool failed(const Examination& examination);

/// The verdict, the matrix of pairs, and the findings. It is the same on both sides.
[[nodiscard]] std::string examination_text(const Terminal& terminal,
                                           const Examination& examination);

/// The one-host document, with both hosts' findings, `host`, `peer` and `pairs`.
void print_examination_json(const Examination& examination, Side side, const Choice& choice);

}  // namespace adverb::tools
