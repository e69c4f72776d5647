// The system calls that the suite makes without the library's help.
#pragma once

#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

namespace adverb::conformance {

/// Returns `result`, or throws for errno if it is negative.
int checked(int result, const char* call);

/// Owns a descriptor.
class File {
 public:
  explicit File(int fd = -1) : fd_(fd) {}
  File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  File& operator=(File other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~File() {
    if (fd_ >= 0) {
      close(fd_);
    }
  }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

/// A TCP socket that is bound to an IPv4 address. Port 0 picks a free one.
[[nodiscard]] File bind_tcp(const std::string& host, std::uint16_t port);
[[nodiscard]] std::uint16_t port_of(const File& socket);
/// Tries until something listens there, or for a minute.
[[nodiscard]] File connect_tcp(const std::string& host, std::uint16_t port);
/// Ends this process's connections to a local port, as the death of their owner would.
void cut_connections_to(std::uint16_t port);

/// A negative time-out never expires.
[[nodiscard]] bool readable(int fd, int timeout_ms);
[[nodiscard]] std::size_t resident_bytes();
/// Gives up root, and the right to lock more than `memlock` bytes.
void drop_privileges(std::uint64_t memlock);
/// Loads libibverbs and its providers for good, so that forked children need not.
void preload_verbs();
/// Throws if it is not set.
[[nodiscard]] std::string variable(const char* name);

}  // namespace adverb::conformance
