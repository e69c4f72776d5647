// ring adverb|unix|tcp TOKENS LAPS passes 8-byte tokens round eight processes that share two cores,
// with Adverb or with blocking sockets, and prints the hops per second.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <adverb/adverb.hpp>
#include <array>
#include <chrono>
#include <csignal>
#include <iostream>
#include <string>

namespace {

constexpr int kProcesses = 8;
constexpr int kCores = 2;
constexpr std::uint64_t kWarmUpLaps = 200;

using Pair = std::array<int, 2>;

void require(bool success, const char* action) {
  if (!success) {
    throw std::system_error(errno, std::generic_category(), action);
  }
}

void keep_to_two_cores() {
  cpu_set_t cores;
  require(sched_getaffinity(0, sizeof cores, &cores) == 0, "sched_getaffinity");
  for (int core = CPU_SETSIZE - 1; CPU_COUNT(&cores) > kCores; --core) {
    CPU_CLR(core, &cores);
  }
  require(sched_setaffinity(0, sizeof cores, &cores) == 0, "sched_setaffinity");
}

Pair connected_pair(bool tcp) {
  Pair pair{};
  if (!tcp) {
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.data()) == 0, "socketpair");
    return pair;
  }
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  pair[0] = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  require(bind(listener, generic, length) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, generic, &length) == 0 &&
              connect(pair[0], generic, length) == 0 &&
              setsockopt(pair[0], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0,
          "cannot connect on loopback");
  pair[1] = accept(listener, nullptr, nullptr);
  close(listener);
  return pair;
}

// Each process adds one to a token, so its value shows that it went all the way.
template <class Send, class Receive>
void circulate(int rank, std::uint64_t tokens, std::uint64_t laps, Send send, Receive receive) {
  const auto run = [&](std::uint64_t count) {
    for (std::uint64_t token = 0; rank == 0 && token < tokens; ++token) {
      send(1);
    }
    for (std::uint64_t turn = 0; turn < count * tokens; ++turn) {
      const std::uint64_t value = receive();
      if (value != (turn / tokens * kProcesses) + (rank == 0 ? kProcesses : rank)) {
        throw std::runtime_error("a token has the wrong value");
      }
      if (value < count * kProcesses) {
        send(value + 1);
      }
    }
  };
  run(kWarmUpLaps);
  const auto start = std::chrono::steady_clock::now();
  run(laps);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  if (rank == 0) {
    std::cout << static_cast<double>(laps * tokens * kProcesses) / time.count() << '\n'
              << std::flush;
  }
}

void take_part(int rank, bool with_adverb, std::uint64_t tokens, std::uint64_t laps, int to,
               int from) {
  if (!with_adverb) {
    circulate(
        rank, tokens, laps,
        [&](std::uint64_t value) { require(write(to, &value, 8) == 8, "write"); },
        [&] {
          std::uint64_t value = 0;
          require(recv(from, &value, 8, MSG_WAITALL) == 8, "recv");
          return value;
        });
    return;
  }
  const adverb::Engine engine;
  const adverb::Listener listener = engine.listen("127.0.0.1:0");
  std::uint16_t port = listener.port();
  require(write(from, &port, 2) == 2 && recv(to, &port, 2, MSG_WAITALL) == 2, "cannot pass a port");
  const adverb::Endpoint next = engine.connect("127.0.0.1:" + std::to_string(port)).wait();
  const adverb::Endpoint previous = listener.accept().wait();
  circulate(
      rank, tokens, laps, [&](std::uint64_t value) { next.send(0, {&value, 8}).wait(); },
      [&] {
        std::uint64_t value = 0;
        previous.recv(0, {&value, 8}).wait();
        return value;
      });
  next.close().wait();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string way = argc == 4 ? argv[1] : "";
  if (way != "adverb" && way != "unix" && way != "tcp") {
    std::cerr << "usage: ring adverb|unix|tcp TOKENS LAPS\n";
    return 2;
  }
  keep_to_two_cores();
  std::array<Pair, kProcesses> pairs{};
  for (Pair& pair : pairs) {
    pair = connected_pair(way == "tcp");
  }
  for (int rank = 0; rank < kProcesses; ++rank) {
    const pid_t child = fork();
    require(child >= 0, "fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      take_part(rank, way == "adverb", std::stoull(argv[2]), std::stoull(argv[3]),
                pairs.at(rank)[0], pairs.at((rank + kProcesses - 1) % kProcesses)[1]);
      return 0;
    }
  }
  int status = 0;
  while (status == 0 && wait(&status) > 0) {
  }
  return status == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "ring: " << error.what() << '\n';
  return 1;
}
