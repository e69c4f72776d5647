// --local: each further rank is a child with a socket to rank 0. It says its address,
// hears everyone's, and at its end says its error if it has one.

#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <list>
#include <sstream>
#include <system_error>

#include "perf/coll/rank.hpp"
#include "perf/interrupt.hpp"
#include "perf/sides.hpp"

namespace adverb::perf::coll {
namespace {

// A rank that has failed ends at about the time that rank 0 learns of it.
constexpr std::chrono::milliseconds kTimeToEnd{1000};
constexpr char kErrorMark = '!';

void tell(int socket, std::string_view text) {
  for (ssize_t sent = 0; !text.empty(); text.remove_prefix(static_cast<std::size_t>(sent))) {
    if (sent = send(socket, text.data(), text.size(), MSG_NOSIGNAL); sent < 0) {
      return;  // Its end shows elsewhere.
    }
  }
}

// Each side says one thing at a time, and ends it with a null.
std::string hear(int socket) {
  std::string text;
  std::array<char, 4096> some{};
  while (!text.ends_with('\0')) {
    const ssize_t length = read(socket, some.data(), some.size());
    if (length <= 0) {
      return "";
    }
    text.append(some.data(), static_cast<std::size_t>(length));
  }
  text.pop_back();
  return text;
}

Group group_of(const Engine& engine, const std::string& all) {
  std::vector<std::string> addresses;
  std::istringstream words(all);
  for (std::string word; words >> word;) {
    addresses.push_back(word);
  }
  return {engine, addresses};
}

[[noreturn]] void be_rank(const Plan& plan, const Config& config, int socket, pid_t parent) {
  // Ctrl-C reaches every rank, and rank 0 ends the others.
  std::signal(SIGINT, SIG_IGN);
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) {
    _exit(1);
  }
  const auto join = [&](const Engine& engine) {
    tell(socket, Group::address(engine) + '\0');
    return group_of(engine, hear(socket));
  };
  try {
    std::optional<Printer> none;
    run_rank(plan, config, join, none);
  } catch (const std::exception& error) {
    // Rank 0 has the group's errors too.
    const auto* shared = dynamic_cast<const Error*>(&error);
    const bool echo = shared != nullptr && shared->code() == Errc::peer_lost;
    tell(socket, kErrorMark + std::string(echo ? "" : error.what()) + '\0');
    _exit(1);
  }
  _exit(0);
}

class Child {
 public:
  Child(const Plan& plan, const Config& config, int rank) : rank_(rank) {
    std::array<int, 2> ends{};
    const pid_t parent = getpid();
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0 || (pid_ = fork()) < 0) {
      throw std::system_error(errno, std::generic_category(),
                              fmt::format("--local: cannot start rank {}", rank));
    }
    close(ends[pid_ == 0 ? 0 : 1]);
    if (pid_ == 0) {
      be_rank(plan, config, ends[1], parent);
    }
    socket_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (pid_ > 0) {
      kill(pid_, SIGKILL);
      waitpid(pid_, nullptr, 0);
    }
    close(socket_);
  }

  [[nodiscard]] int socket() const { return socket_; }

  std::string address() {
    const std::string said = hear(socket_);
    if (said.empty() || said.front() == kErrorMark) {
      throw std::runtime_error(
          fmt::format("rank {} did not start. {}", rank_, said.empty() ? "" : said.substr(1)));
    }
    return said;
  }

  /// If it ends within `time`, why it failed; or else nothing. A negative time has no end.
  std::optional<std::string> failure(std::chrono::milliseconds time) {
    pollfd ready{socket_, POLLIN, 0};
    if (pid_ < 0 || poll(&ready, 1, static_cast<int>(time.count())) <= 0) {
      return std::nullopt;
    }
    const std::string said = hear(socket_);
    int status = 0;
    waitpid(std::exchange(pid_, -1), &status, 0);
    if (WIFSIGNALED(status)) {
      return fmt::format("it was killed by signal {}.", WTERMSIG(status));
    }
    if (said.empty() && status != 0) {
      return fmt::format("it ended with status {}.", WEXITSTATUS(status));
    }
    return status == 0 ? std::nullopt : std::optional(said.substr(1));
  }

 private:
  int rank_;
  pid_t pid_ = -1;
  int socket_ = -1;
};

// The first reason of a child's that adds to `known`.
std::string last_words(std::list<Child>& children, const std::string& known) {
  using std::chrono::milliseconds;
  const auto deadline = std::chrono::steady_clock::now() + kTimeToEnd;
  for (int rank = 1; Child & child : children) {
    const auto left = std::chrono::ceil<milliseconds>(deadline - std::chrono::steady_clock::now());
    const std::string reason = child.failure(std::max(left, milliseconds(0))).value_or("");
    if (!reason.empty() && reason != known) {
      return fmt::format("\nAnd rank {} failed: {}", rank, reason);
    }
    ++rank;
  }
  return "";
}

}  // namespace

void run_local_ranks(const Plan& plan, Config& config, std::optional<Printer>& printer) {
  if (config.get("INTERFACE") == "auto") {
    config.set("INTERFACE", "lo");
  }
  // A launcher may have left it ignored, which would discard the children's statuses.
  std::signal(SIGCHLD, SIG_DFL);
  const auto pin = [&](int rank) {
    if (!plan.cpus.empty()) {
      pin_to(plan.cpus.at(static_cast<std::size_t>(rank)));
    }
  };
  std::list<Child> children;
  for (int rank = 1; rank < plan.local_ranks; ++rank) {
    pin(rank);  // The child inherits it.
    children.emplace_back(plan, config, rank);
  }
  pin(0);
  const auto join = [&](const Engine& engine) {
    std::string all = Group::address(engine);
    for (Child& child : children) {
      all.append(" ").append(child.address());
    }
    for (const Child& child : children) {
      tell(child.socket(), all + '\0');
    }
    return group_of(engine, all);
  };
  try {
    run_rank(plan, config, join, printer);
  } catch (const Error& error) {
    throw Error(error.code(),
                error.what() + (interrupted() ? "" : last_words(children, error.what())));
  }
  for (int rank = 1; Child & child : children) {
    if (const auto reason = child.failure(std::chrono::milliseconds(-1))) {
      throw std::runtime_error(fmt::format("rank {} failed at its end. {}", rank, *reason));
    }
    ++rank;
  }
}

}  // namespace adverb::perf::coll
