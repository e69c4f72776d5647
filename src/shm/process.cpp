#include "shm/process.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "os/random.hpp"

namespace adverb::shm {
namespace {

// Page-aligned and under 64 TiB, below where programs, heaps and libraries go.
constexpr std::uint64_t kLandmarkAddresses = 0x3fff'ffff'0000;

void* as_pointer(std::uint64_t address) { return reinterpret_cast<void*>(address); }

// Copies between `mark` and the landmark, and then the range. The kernel goes in order and stops
// at the first fault, which it reports by a short count.
template <class Call>
int copy(Call call, pid_t pid, std::uint64_t& mark, std::uint64_t landmark, iovec local,
         std::uint64_t remote) {
  const std::array<iovec, 2> here{{{&mark, sizeof mark}, local}};
  const std::array<iovec, 2> there{
      {{as_pointer(landmark), sizeof mark}, {as_pointer(remote), local.iov_len}}};
  const ssize_t copied = call(pid, here.data(), here.size(), there.data(), there.size(), 0);
  if (copied < 0) {
    return errno;
  }
  return static_cast<std::size_t>(copied) == sizeof mark + local.iov_len ? 0 : EFAULT;
}

}  // namespace

Landmark::Landmark() {
  const std::uint64_t value = os::random_id();
  void* const page = mmap(as_pointer(os::random_id() & kLandmarkAddresses), sizeof value,
                          PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) {
    throw os::system_error("cannot map a page", errno);
  }
  madvise(page, sizeof value, MADV_DONTFORK);
  word_ = static_cast<std::uint64_t*>(page);
  *word_ = value;
}

Landmark::~Landmark() { munmap(word_, sizeof *word_); }

Process::Process(os::Descriptor socket, Bearing landmark)
    : socket_(std::move(socket)), landmark_(landmark) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) == 0) {
    pid_ = credentials.pid;
    same_user_ = credentials.uid == geteuid();
  }
  if (pid_ != 0 && pid_ != getpid()) {
    pidfd_ = os::Descriptor::try_open(
        [&] { return static_cast<int>(syscall(SYS_pidfd_open, pid_, 0)); });
  }
}

bool Process::gone() const {
  std::array<pollfd, 2> entries{
      {{.fd = socket_.get(), .events = POLLRDHUP}, {.fd = pidfd_.get(), .events = POLLIN}}};
  return poll(entries.data(), entries.size(), 0) > 0;
}

int Process::read(std::span<std::byte> local, std::uint64_t remote) const {
  std::uint64_t mark = 0;
  const int number =
      copy(process_vm_readv, pid_, mark, landmark_.address, {local.data(), local.size()}, remote);
  return (number == 0 || number == EFAULT) && mark != landmark_.value ? ESRCH : number;
}

int Process::write(std::uint64_t local, std::uint64_t remote, std::size_t size) const {
  // A stranger could have memory at the landmark's address, however unlikely; so ask as well.
  if (gone()) {
    return ESRCH;
  }
  std::uint64_t mark = 0;
  return copy(process_vm_writev, pid_, mark, landmark_.address + sizeof mark,
              {as_pointer(local), size}, remote);
}

std::string explain_denial(int number) {
  if (number == ESRCH) {
    return "one process cannot see the other, which is in another pid namespace. Let their "
           "containers share one (--pid=host, or shareProcessNamespace in a pod).";
  }
  return "cross-memory attach is refused (process_vm_readv: " + os::errno_text(number) +
         "). Run both processes as one user with kernel.yama.ptrace_scope=0, or give both "
         "CAP_SYS_PTRACE; a seccomp profile must allow process_vm_readv and process_vm_writev.";
}

}  // namespace adverb::shm
