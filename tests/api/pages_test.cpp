// Programs that protect pages and repair them on a fault, or share them with a forked child.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

#include "tests/api/support.hpp"

namespace adverb::test {
namespace {

// A page whose first touch faults into a handler, as a garbage collector's write barrier does.
class GuardPage {
 public:
  GuardPage() {
    page = mmap(nullptr, kSize, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    repairs = 0;
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t* fault, void*) {
      if (reinterpret_cast<std::uintptr_t>(fault->si_addr) / kSize !=
          reinterpret_cast<std::uintptr_t>(page) / kSize) {
        std::abort();
      }
      mprotect(page, kSize, PROT_READ | PROT_WRITE);
      ++repairs;
    };
    sigaction(SIGSEGV, &action, &before_);
  }
  GuardPage(const GuardPage&) = delete;
  GuardPage& operator=(const GuardPage&) = delete;
  ~GuardPage() {
    sigaction(SIGSEGV, &before_, nullptr);
    munmap(page, kSize);
  }

  static void protect() { mprotect(page, kSize, PROT_NONE); }
  static std::span<std::uint8_t> bytes() { return {static_cast<std::uint8_t*>(page), kSize}; }

  static inline std::atomic<int> repairs = 0;

 private:
  static inline const std::size_t kSize = sysconf(_SC_PAGESIZE);
  static inline void* page = nullptr;
  struct sigaction before_{};
};

class Pages : public OnEachTransport {};
ON_EACH_TRANSPORT(Pages);

TEST_P(Pages, ProgramsOwnHandlerRepairsAGuardPageDuringTransfers) {
  const GuardPage guard;
  const Engine both = engine();
  const Connection connection(both, both);
  for (const std::size_t size : kSizes) {
    const Bytes out = pattern(size, 1);
    Bytes in(size);
    Request receive = connection.far.recv(kTag, in);
    Request send = connection.near.send(kTag, out);
    GuardPage::protect();
    GuardPage::bytes().front() = 1;
    send.wait();
    receive.wait();
    EXPECT_TRUE(in == out);
  }
  EXPECT_EQ(GuardPage::repairs, std::ssize(kSizes));
}

// The kernel kills a process whose thread faults while it blocks the signal.
TEST_P(Pages, FaultOnTheEnginesOwnThreadReachesTheProgramsHandler) {
  const GuardPage guard;
  const Engine near = engine();
  const Engine far = engine(Mode::kThreaded);
  const Connection connection(near, far);
  const Bytes out = pattern(100, 1);
  Request receive = connection.far.recv(kTag, GuardPage::bytes());
  connection.near.send(kTag, out).wait();
  connection.near.flush().wait();
  receive.wait();
  EXPECT_EQ(GuardPage::repairs, 1);
  EXPECT_TRUE(std::ranges::equal(GuardPage::bytes().first(out.size()), out));
}

TEST_P(Pages, ForkedChildKeepsTheOtherHalfOfARegisteredPage) {
  const Context context(Config{{"transport", GetParam()}, {"protocol", "rendezvous"}});
  const Engine both(context);
  const Connection connection(both, both);
  const std::size_t half = sysconf(_SC_PAGESIZE) / 2;
  Bytes memory(4 * half, 1);
  const std::size_t start = -reinterpret_cast<std::uintptr_t>(memory.data()) % (2 * half);
  const auto registered = std::span(memory).subspan(start, half);
  const auto other = std::span(memory).subspan(start + half, half);
  const Region region(context, registered);
  const auto send_anew = [&](std::uint32_t seed) {
    std::ranges::copy(pattern(half, seed), registered.begin());
    Bytes in(half);
    Request receive = connection.far.recv(kTag, in);
    connection.near.send(kTag, registered, {.region = &region}).wait();
    receive.wait();
    EXPECT_TRUE(in == pattern(half, seed));
  };
  send_anew(1);
  const pid_t child = fork();
  if (child == 0) {
    const bool kept = std::ranges::count(other, 1) == std::ssize(other);
    std::ranges::fill(other, 2);
    _exit(kept ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  send_anew(2);
  EXPECT_EQ(std::ranges::count(other, 1), std::ssize(other));
}

}  // namespace
}  // namespace adverb::test
