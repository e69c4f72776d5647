#pragma once

#include <functional>

#include "tools/checks/checks.hpp"
#include "tools/cli/arguments.hpp"

namespace adverb::tools::mesh {

void declare_options(Arguments& arguments);
/// Throws UsageError if one of those is given without --mesh.
void refuse_stray_options(const Arguments& arguments);

/// Runs `adverb doctor --mesh`, and returns its exit status. `examine` reads this host, given what
/// probe_system has found. The process must have one thread.
[[nodiscard]] int check_mesh(const Arguments& arguments, const Expectations& expected,
                             const std::function<Host(const Host&)>& examine);

}  // namespace adverb::tools::mesh
