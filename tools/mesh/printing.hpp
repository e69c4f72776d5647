#pragma once

#include <string>

#include "tools/cli/terminal.hpp"
#include "tools/mesh/table.hpp"

namespace adverb::tools::mesh {

/// What `judge` finds, and then the hosts' own findings: once, where several hosts have the same.
[[nodiscard]] Report whole_report(const Table& table);

/// The verdict, the figures of each kind of trial, and the findings.
[[nodiscard]] std::string mesh_text(const Terminal& terminal, const Table& table,
                                    const Report& report);
void print_mesh_json(const Table& table, const Report& report);

}  // namespace adverb::tools::mesh
