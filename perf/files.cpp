#include "perf/files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "perf/text.hpp"

namespace adverb::perf {
namespace {

// Returns 0 or an errno. A trial file could remove the result of a peer that shares the folder.
int obstacle_to_writing(const std::string& path) {
  const auto denied = [](const char* name, int mode) {
    return faccessat(AT_FDCWD, name, mode, AT_EACCESS) == 0 ? 0 : errno;
  };
  struct stat facts = {};
  if (stat(path.c_str(), &facts) == 0) {
    return S_ISDIR(facts.st_mode) ? EISDIR : denied(path.c_str(), W_OK);
  }
  if (errno != ENOENT || path.empty()) {
    return errno;
  }
  const std::filesystem::path folder = std::filesystem::path(path).parent_path();
  return denied(folder.empty() ? "." : folder.c_str(), W_OK | X_OK);
}

}  // namespace

void expect_writable(std::string_view option, const std::string& path) {
  if (const int error = obstacle_to_writing(path)) {
    throw UsageError(fmt::format("{}: cannot write \"{}\": {}. Choose another file.", option,
                                 printable(path), std::generic_category().message(error)));
  }
}

void write_file(const std::string& path, std::string_view text) {
  std::FILE* file = std::fopen(path.c_str(), "we");
  const bool written =
      file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file == nullptr || std::fclose(file) != 0 || !written) {
    const int error = errno;
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot write \"{}\"", printable(path)));
  }
}

}  // namespace adverb::perf
