// Programs that protect pages and repair them on a fault, share them with a forked child, or
// replace them between transfers.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>

#include "tests/api/support.hpp"
#include "tests/memory/remapping.hpp"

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

// Only verbs registers, so on the other transports these check the bytes alone.
class Remapping : public OnEachTransport {
 protected:
  static constexpr std::size_t kSize = 128 << 10;

  void SetUp() override {
    if (in_lab()) {
      ASSERT_TRUE(connection_.near.path().device.starts_with("rxe0"));
    }
  }
  void TearDown() override { unmapping = {}; }

  [[nodiscard]] std::uint64_t registrations() const {
    return connection_.near.counters().at("registrations") +
           connection_.far.counters().at("registrations");
  }

  // Sends new bytes, and returns how many registrations that took.
  std::uint64_t transfer(std::span<std::uint8_t> out, std::span<std::uint8_t> in) {
    const std::uint64_t before = registrations();
    const Bytes expected = pattern(out.size(), ++seed_);
    std::memcpy(out.data(), expected.data(), out.size());
    Request receive = connection_.far.recv(kTag, in);
    connection_.near.send(kTag, out).wait();
    receive.wait();
    EXPECT_EQ(std::memcmp(in.data(), expected.data(), out.size()), 0) << "stale pages were used";
    return registrations() - before;
  }

  // What registering `buffers` afresh counts for.
  static std::uint64_t fresh(std::uint64_t buffers) { return in_lab() ? buffers : 0; }

  const Engine engine_{Config{{"transport", GetParam()},
                              {"protocol", "rendezvous"},
                              {"registration_cache", "16MiB"},
                              {"cache_ignores_guards", "on"}}};
  const Connection connection_{engine_, engine_};
  const Area out_{kSize};
  const Area in_{kSize};
  std::uint32_t seed_ = 0;
};
ON_EACH_TRANSPORT(Remapping);

TEST_P(Remapping, BufferIsRegisteredOnceUntilItsPagesAreReplaced) {
  EXPECT_EQ(transfer(out_, in_), fresh(2));
  for (const auto& [name, replace] : kReplacements) {
    SCOPED_TRACE(name);
    for (const Area* area : {&out_, &in_}) {
      EXPECT_EQ(transfer(out_, in_), 0U);
      replace(*area);
      if (!unmapping.joinable()) {
        EXPECT_EQ(transfer(out_, in_), fresh(1));
        continue;
      }
      // Until that munmap returns, any buffer may go past the cache.
      EXPECT_GE(transfer(out_, in_), fresh(1));
      unmapping = {};
      EXPECT_LE(transfer(out_, in_), fresh(1));
    }
  }
}

TEST_P(Remapping, NothingIsStaleWhileAnotherThreadRemaps) {
  const Area other(kSize);
  // It waits for each transfer from its memory, so that what it replaces is watched.
  std::atomic<bool> its_turn = false;
  const std::jthread remapper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (its_turn) {
        for (std::size_t page = 0; page < kSize; page += getpagesize()) {
          map_over(other.bytes().subspan(page, getpagesize()));
        }
        its_turn = false;
      }
      std::this_thread::yield();
    }
  });
  const auto await_remapper = [&] {
    while (its_turn) {
      std::this_thread::yield();
    }
  };
  for (const auto& [name, replace] : kReplacements) {
    SCOPED_TRACE(name);
    for (const Area* area : {&out_, &in_}) {
      transfer(other, in_);
      its_turn = true;
      transfer(out_, in_);
      replace(*area);
      transfer(out_, in_);
      unmapping = {};
      await_remapper();
    }
  }
  const Area wide(3 * kSize / 2);
  transfer(wide.bytes().first(kSize), in_);
  transfer(other, in_);
  its_turn = true;
  munmap(wide.bytes().data(), kSize / 2);
  transfer(wide.bytes().last(kSize), in_);
  await_remapper();
  map_again(wide.bytes().first(kSize / 2));
  EXPECT_EQ(connection_.near.counters().at("fallbacks"), 0U);

  transfer(out_, in_);
  EXPECT_EQ(transfer(out_, in_), 0U);
}

TEST_P(Remapping, SegmentAttachedOverPartOfABufferIsSeen) {
  transfer(out_, in_);
  for (const Area* area : {&out_, &in_}) {
    EXPECT_EQ(transfer(out_, in_), area == &out_ ? 0 : fresh(1));
    attach_segment(area->bytes().subspan(kSize / 2, kSize / 4));
    EXPECT_EQ(transfer(out_, in_), fresh(area == &out_ ? 1 : 2));
  }
}

TEST_P(Remapping, FreedAndAllocatedMemoryIsNeverStale) {
  // The first size comes from the heap, which is trimmed, and the second is always mapped.
  for (const std::size_t size : {kSize, std::size_t{33} << 20}) {
    for (int round = 0; round < 3; ++round) {
      {
        const auto out = std::make_unique_for_overwrite<std::uint8_t[]>(size);
        const auto in = std::make_unique_for_overwrite<std::uint8_t[]>(size);
        transfer({out.get(), kSize}, {in.get(), kSize});
        EXPECT_EQ(transfer({out.get(), kSize}, {in.get(), kSize}), 0U);
      }
      malloc_trim(0);
    }
  }
}

TEST_P(Remapping, RangeThatOverlapsAPartlyUnmappedOneIsSent) {
  const Area wide(3 * kSize / 2);
  transfer(wide.bytes().first(kSize), in_);
  map_over(wide.bytes().first(kSize / 2), PROT_NONE);
  EXPECT_EQ(transfer(wide.bytes().last(kSize), in_), fresh(1));
  EXPECT_EQ(transfer(wide.bytes().last(kSize), in_), 0U);
  EXPECT_EQ(connection_.near.counters().at("fallbacks"), 0U);
}

// The first send pins pages that were never written, and the fork would share the rest.
TEST_P(Remapping, WritesAfterAReadOnlyPinAndAForkAreSent) {
  Request receive = connection_.far.recv(kTag, in_.bytes());
  connection_.near.send(kTag, out_.bytes()).wait();
  receive.wait();
  EXPECT_EQ(transfer(out_, in_), 0U);
  const pid_t child = fork();
  if (child == 0) {
    pause();
    _exit(0);
  }
  ASSERT_GT(child, 0);
  std::ranges::fill(in_.bytes(), 0);
  EXPECT_EQ(transfer(out_, in_), 0U);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

}  // namespace
}  // namespace adverb::test
