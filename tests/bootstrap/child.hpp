#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support.hpp"

namespace adverb::bootstrap::test {

/// A listener in a process of its own, which keeps what it accepts until it is killed.
class Child {
 public:
  explicit Child(const Profile& settings = profile(kListenerId)) {
    std::array<int, 2> ends{};
    EXPECT_EQ(pipe(ends.data()), 0);
    pid_ = fork();
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      Service service(os::Log{});
      const auto listening =
          service.listen("127.0.0.1:0", std::make_shared<Profile>(settings), Inbox<Outcome>());
      port = listening->port();
      if (write(ends[1], &port, sizeof port) == sizeof port) {
        pause();
      }
      _exit(1);
    }
    close(ends[1]);
    EXPECT_EQ(read(ends[0], &port, sizeof port), 2);
    close(ends[0]);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    signal(SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  void signal(int number) const {
    if (pid_ > 0) {
      kill(pid_, number);
    }
  }

  void stop() const {
    signal(SIGSTOP);
    await_stop();
  }
  void await_stop() const { waitpid(pid_, nullptr, WUNTRACED); }

  std::uint16_t port = 0;

 private:
  pid_t pid_;
};

}  // namespace adverb::bootstrap::test
