#include "launch/pmix_library.hpp"

#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string>

#include "os/error.hpp"
#include "os/library.hpp"

namespace adverb::launch::pmix {
namespace {

// Room for shells and other wrappers between the launcher and this process.
constexpr int kMostAncestors = 16;

Functions load_from(const std::string& path) {
  const os::Library library(path);
  Functions functions{};
  library.require("PMIx_Init", functions.init);
  library.require("PMIx_Finalize", functions.finalize);
  library.require("PMIx_Put", functions.put);
  library.require("PMIx_Commit", functions.commit);
  library.require("PMIx_Fence_nb", functions.fence_nb);
  library.require("PMIx_Get", functions.get);
  library.require("PMIx_Error_string", functions.error_string);
  return functions;
}

// Empty if there is none, or if the process is another user's.
std::string line_of(long process, const char* name, std::string_view needle) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(
      std::fopen(fmt::format("/proc/{}/{}", process, name).c_str(), "re"), close);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0 || status.st_uid != geteuid()) {
    return {};
  }
  std::array<char, 8192> buffer{};
  while (std::fgets(buffer.data(), buffer.size(), file.get()) != nullptr) {
    const std::string_view line = buffer.data();
    if (line.find(needle) != std::string_view::npos) {
      return std::string(line.substr(0, line.find('\n')));
    }
  }
  return {};
}

// Open MPI often has its own copy, which only its programs' run paths lead to.
std::string path_in_ancestors() {
  constexpr std::string_view kParent = "PPid:";
  long process = getppid();
  for (int depth = 0; depth < kMostAncestors; ++depth) {
    const std::string mapping = line_of(process, "maps", "/libpmix.so.2");
    if (!mapping.empty()) {
      return mapping.substr(mapping.find('/'));
    }
    const std::string parent = line_of(process, "status", kParent);
    if (!parent.starts_with(kParent)) {
      break;
    }
    process = std::strtol(parent.c_str() + kParent.size(), nullptr, 10);
  }
  return {};
}

}  // namespace

Functions load(bool ask_ancestors) {
  try {
    return load_from("libpmix.so.2");
  } catch (const os::Error& error) {
    const std::string path = ask_ancestors && getauxval(AT_SECURE) == 0 ? path_in_ancestors() : "";
    if (path.empty()) {
      throw os::Error(error.code(),
                      fmt::format("PMIX_RANK is set, but this process {}. Install libpmix2 or "
                                  "pmix, or add the folder of the launcher's own copy to "
                                  "LD_LIBRARY_PATH.",
                                  error.what()));
    }
    return load_from(path);
  }
}

}  // namespace adverb::launch::pmix
