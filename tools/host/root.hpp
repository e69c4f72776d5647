#pragma once

#include <string>

#include "tools/cli/arguments.hpp"
#include "tools/host/tree.hpp"

namespace adverb::tools {

void add_root_option(Arguments& arguments);

/// The tree that --root names, or else this host's. Files that a snapshot could not read fail as
/// they did then. Throws UsageError if it is no folder, or a snapshot that cannot be understood.
[[nodiscard]] Tree open_root(const Arguments& arguments);

/// "node7" for "reports/node7.tar.gz".
[[nodiscard]] std::string unpacked_name(const std::string& archive);
/// The shell command that unpacks a snapshot into a new folder of that name.
[[nodiscard]] std::string unpack_command(const std::string& archive);
/// As shell_word, and no program takes it for an option or, as tar does, for HOST:FILE.
[[nodiscard]] std::string path_word(const std::string& path);

}  // namespace adverb::tools
