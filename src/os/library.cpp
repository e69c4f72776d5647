#include "os/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::os {

Library::Library(std::string soname)
    : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    throw Error(ADV_ERR_NO_TRANSPORT,
                fmt::format("cannot load {} ({})", soname_, printable(dlerror())));
  }
}

void* Library::address(const char* name) const noexcept { return dlsym(handle_, name); }

void Library::throw_missing(const char* name) const {
  throw Error(ADV_ERR_NO_TRANSPORT, fmt::format("{} is too old: it lacks {}", soname_, name));
}

}  // namespace adverb::os
