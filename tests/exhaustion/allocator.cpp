#include "tests/exhaustion/allocator.hpp"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <span>
#include <string_view>

namespace adverb::exhaustion {
namespace {

std::atomic<std::int64_t> asked{0};
std::atomic<std::int64_t> first_refused{0};
std::atomic<std::int64_t> refusals{0};

bool is_for_the_model() {
  std::array<void*, 12> frames{};
  const int depth = backtrace(frames.data(), frames.size());
  return std::ranges::any_of(std::span(frames).first(depth), [](void* frame) {
    dl_find_object object{};
    return _dl_find_object(frame, &object) == 0 &&
           std::string_view(object.dlfo_link_map->l_name).ends_with("libibverbs.so.1");
  });
}

bool refuses() {
  const std::int64_t past = asked++ - first_refused;
  if (past < 0 || past >= refusals || is_for_the_model()) {
    return false;
  }
  errno = ENOMEM;
  return true;
}

}  // namespace

void fail_allocations(std::int64_t granted, std::int64_t refused) {
  refusals = 0;
  // The first backtrace loads a library.
  is_for_the_model();
  asked = 0;
  first_refused = granted;
  refusals = refused;
}

std::int64_t allocations() { return asked; }

}  // namespace adverb::exhaustion

// NOLINTBEGIN(readability-identifier-naming): the C library names them.
#pragma GCC visibility push(default)
extern "C" {

void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

using adverb::exhaustion::refuses;

void* malloc(std::size_t size) noexcept { return refuses() ? nullptr : __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return refuses() ? nullptr : __libc_calloc(count, size);
}
void* realloc(void* block, std::size_t size) noexcept {
  return refuses() ? nullptr : __libc_realloc(block, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return refuses() ? nullptr : __libc_memalign(alignment, size);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
