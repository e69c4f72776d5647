// --local: the server is a child process, which speaks only through a pipe: its port as two bytes
// (zero if it never listened), then its error if it has one.

#include <fmt/core.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "perf/meeting.hpp"
#include "perf/pattern.hpp"
#include "perf/sides.hpp"

namespace adverb::perf {
namespace {

// A server that has lost its client ends at once; this is for one that never met it.
constexpr int kLastWordsMs = 5000;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

[[noreturn]] void fail_to(const char* action) {
  throw std::system_error(errno, std::generic_category(),
                          fmt::format("--local: cannot {}", action));
}

void pin(const Options& options, Side side) {
  if (options.cpus) {
    pin_to((*options.cpus)[side == Side::kServer ? 0 : 1]);
  }
}

class PipeReport final : public Report {
 public:
  explicit PipeReport(File pipe) : pipe_(std::move(pipe)) {}

  void listening(std::uint16_t port) override {
    if (!std::exchange(told_port_, true)) {
      std::fwrite(&port, sizeof port, 1, pipe_.get());
      std::fflush(pipe_.get());
    }
  }

  void end(const std::string& error) override {
    listening(0);
    std::fputs(error.c_str(), pipe_.get());
    std::fflush(pipe_.get());
  }

 private:
  File pipe_;
  bool told_port_ = false;
};

[[noreturn]] void be_server(const Options& options, File pipe, pid_t parent) {
  PipeReport report(std::move(pipe));
  // Ctrl-C reaches both processes, and the client ends them in order.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  try {
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) {
      fail_to("tie the server to the client");
    }
    run_server(options, report);
  } catch (const std::exception& error) {
    report.end(error.what());
    _exit(1);
  }
  _exit(0);
}

class ServerProcess {
 public:
  explicit ServerProcess(const Options& options) {
    std::array<int, 2> ends{};
    if (pipe(ends.data()) != 0) {
      fail_to("make a pipe");
    }
    pipe_.reset(fdopen(ends[0], "r"));
    File write_end(fdopen(ends[1], "w"));
    // A launcher may have left it ignored, which would discard the child's status.
    std::signal(SIGCHLD, SIG_DFL);
    const pid_t parent = getpid();
    if (!pipe_ || !write_end || (pid_ = fork()) < 0) {
      fail_to("start the server");
    }
    if (pid_ == 0) {
      be_server(options, std::move(write_end), parent);
    }
  }
  ServerProcess(const ServerProcess&) = delete;
  ServerProcess& operator=(const ServerProcess&) = delete;
  ~ServerProcess() {
    if (pid_ > 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
  }

  std::uint16_t port() {
    std::uint16_t port = 0;
    if (std::fread(&port, sizeof port, 1, pipe_.get()) != 1 || port == 0) {
      join();
    }
    return port;
  }

  /// Whether it has ended, or does so shortly.
  [[nodiscard]] bool ending() const {
    pollfd hang_up{fileno(pipe_.get()), 0, 0};
    return poll(&hang_up, 1, kLastWordsMs) > 0;
  }

  /// Waits for its end, and throws if it failed.
  void join() {
    std::string error;
    for (int c = 0; (c = std::fgetc(pipe_.get())) != EOF;) {
      error += static_cast<char>(c);
    }
    int status = 0;
    waitpid(std::exchange(pid_, -1), &status, 0);
    if (WIFSIGNALED(status)) {
      error = fmt::format("it was killed by signal {}.", WTERMSIG(status));
    } else if (error.empty()) {
      error = fmt::format("it ended with status {}.", WEXITSTATUS(status));
    }
    if (status != 0) {
      throw std::runtime_error("the server failed: " + error);
    }
  }

 private:
  File pipe_;
  pid_t pid_ = -1;
};

}  // namespace

void pin_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set) != 0) {
    throw UsageError(fmt::format(
        "--cpus: this process may not run on CPU {}. `taskset -cp $$` lists its CPUs.", cpu));
  }
}

void run_local(const Options& options, Report& report) {
  // The child and the library's threads inherit the CPU.
  pin(options, Side::kServer);
  ServerProcess server(options);
  pin(options, Side::kClient);
  try {
    run_client(options, [&] { return server.port(); }, report);
  } catch (const PeerGone& gone) {
    try {
      if (server.ending()) {
        server.join();
      }
    } catch (const std::runtime_error& failure) {
      throw std::runtime_error(fmt::format("{}\nAnd {}", gone.what(), failure.what()));
    }
    throw;
  }
  server.join();
}

}  // namespace adverb::perf
