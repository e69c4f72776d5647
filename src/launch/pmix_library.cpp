#include "launch/pmix_library.hpp"

#include <fmt/core.h>
#include <sys/auxv.h>

#include <string>

#include "launch/ancestors.hpp"
#include "os/error.hpp"
#include "os/library.hpp"

namespace adverb::launch::pmix {
namespace {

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

// Open MPI often has its own copy, which only its programs' run paths lead to.
std::string path_in_ancestors() {
  for (const std::vector<std::string>& mappings : read_of_ancestors("maps", '\n')) {
    for (const std::string& mapping : mappings) {
      if (mapping.find("/libpmix.so.2") != std::string::npos) {
        return mapping.substr(mapping.find('/'));
      }
    }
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
