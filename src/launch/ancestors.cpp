#include "launch/ancestors.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "os/descriptor.hpp"

namespace adverb::launch {
namespace {

// Room for shells and other wrappers between the launcher and this process.
constexpr std::size_t kMostAncestors = 16;

std::vector<std::string> read_entries(long process, const char* name, char separator) {
  const std::string path = fmt::format("/proc/{}/{}", process, name);
  const auto file =
      os::Descriptor::try_open([&] { return open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0 || status.st_uid != geteuid()) {
    return {};
  }
  std::string text;
  std::array<char, 8192> buffer{};
  for (ssize_t got = 0; (got = read(file.get(), buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), got);
  }
  std::vector<std::string> entries;
  for (std::size_t start = 0; start < text.size(); start += entries.back().size() + 1) {
    entries.push_back(text.substr(start, text.find(separator, start) - start));
  }
  return entries;
}

// 0 if the parent is not known.
long parent_of(long process) {
  constexpr std::string_view kLabel = "PPid:";
  for (const std::string& line : read_entries(process, "status", '\n')) {
    if (line.starts_with(kLabel)) {
      return std::strtol(line.c_str() + kLabel.size(), nullptr, 10);
    }
  }
  return 0;
}

}  // namespace

std::vector<std::vector<std::string>> read_of_ancestors(const char* name, char separator) {
  std::vector<std::vector<std::string>> files;
  for (long process = getppid(); process != 0 && files.size() < kMostAncestors;
       process = parent_of(process)) {
    files.push_back(read_entries(process, name, separator));
  }
  return files;
}

}  // namespace adverb::launch
