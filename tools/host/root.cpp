#include "tools/host/root.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "os/error.hpp"
#include "os/text.hpp"
#include "tools/cli/terminal.hpp"
#include "tools/host/words.hpp"
#include "tools/snapshot/manifest.hpp"

namespace adverb::tools {
namespace {

// By the marks of gzip and tar, since an attachment may have been renamed.
bool is_archive(const std::string& path) {
  constexpr std::size_t kTarMark = 257;
  std::string start(512, '\0');
  if (std::error_code error; std::filesystem::is_regular_file(path, error)) {
    std::ifstream(path).read(start.data(), static_cast<std::streamsize>(start.size()));
  }
  return start.starts_with("\x1f\x8b") || start.substr(kTarMark).starts_with("ustar");
}

void require_folder(const std::string& root) {
  if (access((root + "/.").c_str(), X_OK) == 0) {
    return;
  }
  const int error = errno;
  if (is_archive(root)) {
    throw UsageError(fmt::format("--root: {} is an archive. Unpack it, and give --root {}:\n  {}",
                                 os::printable(root), path_word(unpacked_name(root)),
                                 unpack_command(root)));
  }
  throw UsageError(fmt::format("--root: {} {}. Give one that `adverb snapshot` saved.",
                               os::printable(root),
                               error == ENOENT || error == ENOTDIR
                                   ? "is not a folder"
                                   : "is no folder that can be read: " + os::errno_text(error)));
}

// One level too high or too deep would otherwise pass for a host without faults.
void require_top(const std::string& root) {
  const Tree tree(root);
  const auto has = [&](const char* path) { return tree.exists(path); };
  if (!tree.list("/").empty() &&
      std::ranges::none_of(std::array{"/sys", "/proc", "/dev", "/etc", kManifestPath}, has)) {
    throw UsageError(
        fmt::format("--root: {} holds none of sys, proc, dev and etc. Give the folder that does.",
                    os::printable(root)));
  }
}

}  // namespace

void add_root_option(Arguments& arguments) {
  arguments.option("--root", "DIR", "Reads a snapshot in place of this host.");
}

Tree open_root(const Arguments& arguments) {
  const std::optional<std::string> root = arguments.text("--root");
  if (!root) {
    return {};
  }
  require_folder(*root);
  require_top(*root);
  Tree tree(*root);
  if (const std::optional<Manifest> manifest = read_manifest(*root)) {
    for (const auto& [path, error] : manifest->unreadable) {
      tree.fail(path, error);
    }
  }
  return tree;
}

std::string unpacked_name(const std::string& archive) {
  const std::string name = base_name(archive);
  for (const std::string_view ending : {".tar.gz", ".tgz", ".tar"}) {
    if (lower(name).ends_with(ending) && !name.starts_with('.')) {
      return name.substr(0, name.size() - ending.size());
    }
  }
  return name + ".unpacked";
}

std::string unpack_command(const std::string& archive) {
  return fmt::format("mkdir {0} && tar -xf {1} -C {0} --strip-components=1",
                     path_word(unpacked_name(archive)), path_word(archive));
}

std::string path_word(const std::string& path) {
  const bool mistakable = path.starts_with('-') || path.find(':') < path.find('/');
  return shell_word(mistakable ? "./" + path : path);
}

}  // namespace adverb::tools
