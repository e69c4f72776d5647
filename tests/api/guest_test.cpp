// The library leaves the process as it found it, and works whatever the process does.

#include <pthread.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <future>

#include "tests/api/support.hpp"

namespace adverb::test {
namespace {

class Guest : public OnEachTransport {
 protected:
  // Connects, transfers and closes in each mode, and calls `meanwhile` during every transfer.
  static void live(const std::function<void()>& meanwhile = {}) {
    for (const Mode mode : {Mode::kPolled, Mode::kThreaded}) {
      const Engine near = engine(mode);
      const Engine far = engine(mode);
      std::future<void> echoing;
      Connection connection(near, far);
      echoing = std::async(std::launch::async, [peer = std::move(connection.far)] { echo(peer); });
      EXPECT_TRUE(round_trips(connection.near, meanwhile));
      connection.near.close().wait();
      echoing.get();
    }
  }
};
ON_EACH_TRANSPORT(Guest);

// Each signal's handler and flags, and whether this thread blocks it.
std::vector<std::tuple<void (*)(int), int, bool>> signal_state() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  std::vector<std::tuple<void (*)(int), int, bool>> state;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    state.emplace_back(action.sa_handler, action.sa_flags, sigismember(&blocked, number) == 1);
  }
  return state;
}

// Sends SIGALRM every millisecond, without SA_RESTART.
class Ticker {
 public:
  Ticker() {
    struct sigaction action{};
    action.sa_handler = [](int) { ++ticks; };
    sigaction(SIGALRM, &action, nullptr);
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    setitimer(ITIMER_REAL, &every_millisecond, nullptr);
  }
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  // The handler stays, for a last signal on its way.
  ~Ticker() {
    const itimerval off{};
    setitimer(ITIMER_REAL, &off, nullptr);
  }

  static inline std::atomic<int> ticks = 0;
};

TEST_P(Guest, LeavesSignalDispositionsAndTheMaskAlone) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
  const auto before = signal_state();
  live([&] { EXPECT_EQ(signal_state(), before); });
  EXPECT_EQ(signal_state(), before);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
}

TEST_P(Guest, WorksUnderATimerSignal) {
  const Ticker ticker;
  const int enough = Ticker::ticks + (in_lab() ? 1 : 500);
  while (Ticker::ticks < enough) {
    live();
  }
}

TEST_P(Guest, ATimerSignalDoesNotCutAWaitShort) {
  const Engine near = engine();
  const Connection connection(near, near);
  const Ticker ticker;
  constexpr std::chrono::milliseconds kTimeout{50};
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(connection.near.recv(kTag, {}).try_wait(kTimeout).status, Errc::timed_out);
  EXPECT_GE(std::chrono::steady_clock::now() - start, kTimeout);
}

TEST_P(Guest, ItsThreadsTakeNoSignals) {
  const Engine near = engine(Mode::kThreaded);
  const Connection connection(near, near);
  for (const auto& [id, status] : await_sleeping_threads(2)) {
    const std::uint64_t blocked = std::stoull(status.at("SigBlk"), nullptr, 16);
    for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGPIPE, SIGALRM, SIGTERM,
                             SIGCHLD, SIGPROF, SIGWINCH, SIGRTMIN, SIGRTMAX}) {
      EXPECT_EQ((blocked >> (number - 1)) & 1, 1U) << status.at("Name") << " takes " << number;
    }
  }
}

TEST_P(Guest, PrintsNothingEvenOnErrors) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  live();
  {
    const Engine near = engine();
    Connection connection(near, near);
    EXPECT_FALSE(near.connect("127.0.0.1:port").try_wait());
    connection.far = {};
    const Bytes large(kLarge);
    EXPECT_FALSE(connection.near.send(kTag, large).try_wait());
  }
  const std::string errors = testing::internal::GetCapturedStderr();
  EXPECT_EQ(testing::internal::GetCapturedStdout() + errors, "");
}

TEST_P(Guest, LeavesNoDescriptorOrThreadBehind) {
  const auto before = open_descriptors();
  live([&] { EXPECT_GT(open_descriptors().size(), before.size()); });
  EXPECT_EQ(open_descriptors(), before);
  // A thread that was joined stays listed for a moment.
  EXPECT_EQ(activity(await_sleeping_threads(0)), "");
}

// system() runs no fork handlers: only close-on-exec keeps descriptors out.
TEST_P(Guest, WorksBesideSystemAndLeaksNoDescriptorIntoIt) {
  const auto descriptors_of_a_command = [] {
    testing::internal::CaptureStdout();
    EXPECT_EQ(std::system("ls /proc/self/fd | wc -l"), 0);  // NOLINT(bugprone-command-processor)
    return std::stoi(testing::internal::GetCapturedStdout());
  };
  const int before = descriptors_of_a_command();
  live([&] { EXPECT_EQ(descriptors_of_a_command(), before); });
}

TEST_P(Guest, CanBeLoadedLateAndUnloaded) {
  const std::string command = "'" LATE_LOADER "' '" LIBRARY "' " + GetParam();
  EXPECT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
}

}  // namespace
}  // namespace adverb::test
