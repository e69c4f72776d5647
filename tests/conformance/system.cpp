#include "tests/conformance/system.hpp"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>

namespace adverb::conformance {
namespace {

constexpr uid_t kNobody = 65534;  // The same on every Linux distribution.
constexpr int kRetryMs = 20;      // Short beside the start of a program in the lab.
constexpr int kRetries = 60'000 / kRetryMs;
constexpr int kMaxDescriptors = 256;  // Several times what a case opens.

using AddressCall = int (*)(int, const sockaddr*, socklen_t);
using NameCall = int (*)(int, sockaddr*, socklen_t*);

int call_with(AddressCall call, const File& socket, const std::string& host, std::uint16_t port) {
  const sockaddr_in address{AF_INET, htons(port), {inet_addr(host.c_str())}};
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
}

std::uint16_t port_from(NameCall call, int fd) {
  sockaddr_in address{};
  socklen_t length = sizeof address;
  const bool named = call(fd, reinterpret_cast<sockaddr*>(&address), &length) == 0;
  return named && address.sin_family != AF_UNIX ? ntohs(address.sin_port) : 0;
}

File tcp_socket() { return File(checked(socket(AF_INET, SOCK_STREAM, 0), "socket")); }

}  // namespace

int checked(int result, const char* call) {
  if (result < 0) {
    throw std::system_error(errno, std::generic_category(), call);
  }
  return result;
}

File bind_tcp(const std::string& host, std::uint16_t port) {
  File socket = tcp_socket();
  checked(call_with(bind, socket, host, port), "bind");
  return socket;
}

std::uint16_t port_of(const File& socket) { return port_from(getsockname, socket.get()); }

File connect_tcp(const std::string& host, std::uint16_t port) {
  for (int attempt = 0;; ++attempt) {
    File socket = tcp_socket();
    if (call_with(connect, socket, host, port) == 0) {
      return socket;
    }
    checked(attempt < kRetries ? poll(nullptr, 0, kRetryMs) : -1, "connect");
  }
}

void cut_connections_to(std::uint16_t port) {
  for (int fd = 0; fd < kMaxDescriptors; ++fd) {
    if (port_from(getpeername, fd) == port) {
      shutdown(fd, SHUT_RDWR);
    }
  }
}

bool readable(int fd, int timeout_ms) {
  pollfd watched{fd, POLLIN};
  return checked(poll(&watched, 1, timeout_ms), "poll") > 0;
}

std::size_t resident_bytes() {
  std::ifstream statm("/proc/self/statm");
  statm.exceptions(std::ios::failbit);
  std::size_t mapped = 0;
  std::size_t resident = 0;
  statm >> mapped >> resident;
  return resident * getpagesize();
}

void drop_privileges(std::uint64_t memlock) {
  const rlimit limit{memlock, memlock};
  checked(setrlimit(RLIMIT_MEMLOCK, &limit), "setrlimit");
  checked(setgroups(0, nullptr), "setgroups");
  checked(setgid(kNobody), "setgid");
  checked(setuid(kNobody), "setuid");
  // Like a program that this user started; setuid alone would hide /proc/self from it.
  checked(prctl(PR_SET_DUMPABLE, 1), "prctl");
}

void preload_verbs() {
  // If it is missing, the cases report that.
  if (void* verbs = dlopen("libibverbs.so.1", RTLD_NOW)) {
    const auto list = reinterpret_cast<void* (*)(int*)>(dlsym(verbs, "ibv_get_device_list"));
    const auto free_list = reinterpret_cast<void (*)(void*)>(dlsym(verbs, "ibv_free_device_list"));
    if (void* devices = list(nullptr)) {
      free_list(devices);
    }
  }
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) {
    throw std::runtime_error(std::string(name) + " is not set: run this target in the lab.");
  }
  return value;
}

}  // namespace adverb::conformance
