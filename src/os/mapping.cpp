#include "os/mapping.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "os/error.hpp"
#include "os/text.hpp"

namespace adverb::os {
namespace {

std::byte* map(std::size_t size, int flags, int fd) {
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (data == MAP_FAILED) {
    const int number = errno;
    throw system_error("cannot map " + format_bytes(size), number);
  }
  return static_cast<std::byte*>(data);
}

}  // namespace

Mapping::Mapping(std::size_t size)
    : data_(map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1)), size_(size) {}

Mapping::Mapping(int fd, std::size_t size) : data_(map(size, MAP_SHARED, fd)), size_(size) {
  madvise(data_, size_, MADV_DONTFORK);
}

Mapping::~Mapping() {
  if (data_ != nullptr) {
    munmap(data_, size_);
  }
}

}  // namespace adverb::os
