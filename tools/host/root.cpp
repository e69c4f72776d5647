#include "tools/host/root.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "os/text.hpp"

namespace adverb::tools {

void add_root_option(Arguments& arguments) {
  arguments.option("--root", "DIR", "Reads a snapshot in place of this host.");
}

Tree open_root(const Arguments& arguments) {
  const std::optional<std::string> root = arguments.text("--root");
  if (!root) {
    return {};
  }
  std::error_code error;
  if (!std::filesystem::is_directory(*root, error)) {
    throw UsageError(
        fmt::format("--root: {} is not a folder. Give one that `adverb snapshot` saved.",
                    os::printable(*root)));
  }
  return Tree(*root);
}

}  // namespace adverb::tools
