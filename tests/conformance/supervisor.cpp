// Starts the sides of a case and judges how they end. Even threads get a process of their own, so
// that a crash or a hang costs one case and not the suite.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <thread>

#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

using Clock = std::chrono::steady_clock;
using Reports = std::array<Report, 3>;

// The guests are the suite's own, so a fixed port is free.
constexpr std::uint16_t kGuestPort = 7470;
// Once a side has failed, the others get this long to report what they saw.
constexpr std::chrono::seconds kGrace{3};

// Far beyond the slowest case on a loaded machine. The variable is for debugging.
std::chrono::seconds time_limit() {
  const char* seconds = std::getenv("CONFORMANCE_SECONDS");
  return std::chrono::seconds(seconds != nullptr ? std::stoul(seconds) : scaled(120, 240));
}

Reports& fresh_reports() {
  static void* memory =
      mmap(nullptr, sizeof(Reports), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  return *new (memory) Reports{};
}

File line_to_other_guest(int guest) {
  File line;
  if (guest == 0) {
    static const File kListener = bind_tcp(Side::host(), kGuestPort);
    checked(listen(kListener.get(), 1), "listen");
    if (!readable(kListener.get(), static_cast<int>(time_limit() / std::chrono::milliseconds(1)))) {
      throw std::runtime_error("the other guest did not reach this case");
    }
    line = File(checked(accept(kListener.get(), nullptr, nullptr), "accept"));
  } else {
    line = connect_tcp(variable("LAB_PEER_ADDRESS"), kGuestPort);
  }
  const int on = 1;
  checked(setsockopt(line.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return line;
}

/// The seats of this host.
std::vector<Seat> make_seats(std::size_t sides) {
  Reports& reports = fresh_reports();
  std::vector<Seat> seats;
  if (!target().one_host()) {
    const int guest = std::stoi(variable("LAB_GUEST"));
    seats.push_back({.index = guest, .report = reports.data()});
    seats[0].lines.push_back(line_to_other_guest(guest));
    return seats;
  }
  for (std::size_t index = 0; index < sides; ++index) {
    seats.push_back({.index = static_cast<int>(index), .report = &reports.at(index)});
    if (index > 0) {
      std::array<int, 2> ends{};
      checked(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), "socketpair");
      seats[0].lines.emplace_back(ends[0]);
      seats[index].lines.emplace_back(ends[1]);
    }
  }
  return seats;
}

std::string describe(int index, const Report& report) {
  std::string text = "side " + std::to_string(index);
  if (report.finished) {
    return text + " (at its end)";
  }
  if (const char* file = report.file) {
    text += report.waiting ? " (at " : " (after ";
    text += std::string(file) + ":" + std::to_string(report.line) + ")";
  }
  return text;
}

void play(Seat& seat, const Setup& setup, const Script& script) {
  SCOPED_TRACE("side " + std::to_string(seat.index));
  try {
    Side side(seat, setup);
    side.sync();
    script(side);
    side.finish();
  } catch (const Died&) {
    seat.report->finished = true;
  } catch (const std::exception& error) {
    ADD_FAILURE() << describe(seat.index, *seat.report) << " threw: " << error.what();
  }
  seat.lines.clear();
}

std::unique_ptr<Space> make_space(const Setup& setup) {
  return target().make_space ? target().make_space(setup) : nullptr;
}

void play_on_model(std::vector<Seat>& seats, const Setup& setup,
                   const std::vector<Script>& scripts) {
  const auto space = make_space(setup);
  const auto devices = target().make_devices(setup, static_cast<int>(seats.size()));
  std::vector<std::jthread> threads;
  for (Seat& seat : seats) {
    seat.devices = devices.get();
    threads.emplace_back([&] { play(seat, setup, scripts[seat.index]); });
  }
  threads.clear();
  devices->check();
}

struct Child {
  pid_t pid;
  std::vector<std::pair<int, Report*>> sides;
  std::optional<Clock::time_point> thaw;

  [[nodiscard]] std::string name() const {
    std::string text;
    for (const auto& [index, report] : sides) {
      text += (text.empty() ? "" : " with ") + describe(index, *report);
    }
    return text;
  }
};

/// Forks, runs `body` in the child, and exits there with the verdict.
pid_t spawn(const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t pid = checked(fork(), "fork");
  if (pid != 0) {
    return pid;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  const int status = testing::Test::HasFailure() ? 1 : 0;
  // The leak check runs in exit, and takes seconds under emulation.
  if (target().lab()) {
    _exit(status);
  }
  std::exit(status);
}

/// True if it has ended.
bool reap(Child& child) {
  const Report& report = *child.sides.front().second;
  if (child.thaw && Clock::now() >= *child.thaw) {
    child.thaw.reset();
    kill(child.pid, SIGCONT);
  }
  int status = 0;
  if (checked(waitpid(child.pid, &status, WNOHANG | WUNTRACED), "waitpid") == 0) {
    return false;
  }
  if (WIFSTOPPED(status)) {
    child.thaw = Clock::now() + report.freeze.load();
    return false;
  }
  if (WIFSIGNALED(status) && !report.dying) {
    ADD_FAILURE() << child.name() << " died: " << strsignal(WTERMSIG(status));
  } else if (WIFEXITED(status) && WEXITSTATUS(status) != 0) {
    ADD_FAILURE() << child.name() << " failed with status " << WEXITSTATUS(status);
  }
  return true;
}

void supervise(std::vector<Child> children) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Clock::time_point deadline = Clock::now() + time_limit();
  while (std::erase_if(children, reap), !children.empty() && Clock::now() < deadline) {
    if (testing::Test::HasFailure()) {
      deadline = std::min(deadline, Clock::now() + kGrace);
    }
    // A child's end interrupts the wait; the clock needs only a coarse look.
    const timespec tick{.tv_nsec = 100'000'000};
    sigtimedwait(&signals, nullptr, &tick);
  }
  for (const Child& child : children) {
    ADD_FAILURE() << child.name() << " hung, and was killed at the deadline";
    kill(child.pid, SIGKILL);
    waitpid(child.pid, nullptr, 0);
  }
  sigprocmask(SIG_UNBLOCK, &signals, nullptr);
}

}  // namespace

void run_sides(const Setup& setup, const std::vector<Script>& scripts) {
  ASSERT_TRUE(target().one_host() || scripts.size() == 2) << "there are only two guests";
  std::vector<Seat> seats = make_seats(scripts.size());
  std::vector<Child> children;
  if (target().model()) {
    children.push_back({spawn([&] { play_on_model(seats, setup, scripts); })});
  }
  for (Seat& seat : seats) {
    if (!target().model()) {
      children.push_back({spawn([&] {
        // A side's death shows only if nobody else holds its lines open.
        Seat own = std::move(seat);
        seats.clear();
        if (setup.memlock != 0) {
          drop_privileges(setup.memlock);
        }
        const auto space = make_space(setup);
        play(own, setup, scripts[own.index]);
      })});
    }
    children.back().sides.emplace_back(seat.index, seat.report);
  }
  seats.clear();
  supervise(std::move(children));
}

}  // namespace adverb::conformance
