#pragma once

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <adverb/adverb.hpp>
#include <csignal>
#include <functional>
#include <utility>

namespace adverb::test {

/// A peer in a child process, which is killed with this object. Make it before any engine.
class PeerProcess {
 public:
  /// The child listens on `address`, and runs `script` with its first peer. It exits when the
  /// script returns, without destroying anything.
  PeerProcess(const Config& config, const std::string& address,
              const std::function<void(Engine&, Endpoint&)>& script) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    pid_ = fork();
    if (pid_ == 0) {
      run(config, address, script, ends[1]);
    }
    // Yama lets a parent read its child, but the reverse only by leave.
    prctl(PR_SET_PTRACER, pid_, 0, 0, 0);
    close(ends[1]);
    address_.resize(std::max<ssize_t>(read(ends[0], address_.data(), address_.size()), 0));
    close(ends[0]);
  }
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;
  ~PeerProcess() {
    if (pid_ > 0) {
      kill(pid_, SIGKILL);
      await_exit();
    }
  }

  [[nodiscard]] const std::string& address() const { return address_; }

  void stop() const {
    kill(pid_, SIGSTOP);
    int status = 0;
    EXPECT_EQ(waitpid(pid_, &status, WUNTRACED), pid_);
    EXPECT_TRUE(WIFSTOPPED(status));
  }
  void resume() const { kill(pid_, SIGCONT); }
  void await_exit() { waitpid(std::exchange(pid_, 0), nullptr, 0); }

 private:
  [[noreturn]] static void run(const Config& config, const std::string& address,
                               const std::function<void(Engine&, Endpoint&)>& script,
                               int report) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Engine engine(config);
    const Listener listener = engine.listen(address);
    const std::string opaque = listener.address();
    if (write(report, opaque.data(), opaque.size()) < 0) {
      _exit(1);
    }
    Endpoint peer = listener.accept().wait();
    script(engine, peer);
    _exit(0);
  }

  pid_t pid_ = 0;
  std::string address_ = std::string(4096, '\0');
};

}  // namespace adverb::test
