// Two engines connect to each other, and one handshake is held up while the other goes through.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "tests/api/support.hpp"

namespace adverb::test {
namespace {

// Passes connections on to a port on loopback, a piece at a time.
class Relay {
 public:
  explicit Relay(std::uint16_t to) : to_(loopback(to)) {
    sockets_.push_back({.fd = make_socket(), .events = POLLIN});
    socklen_t size = sizeof own_;
    EXPECT_EQ(bind(sockets_[0].fd, reinterpret_cast<sockaddr*>(&own_), size), 0);
    EXPECT_EQ(listen(sockets_[0].fd, SOMAXCONN), 0);
    getsockname(sockets_[0].fd, reinterpret_cast<sockaddr*>(&own_), &size);
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    for (const pollfd& socket : sockets_) {
      close(socket.fd);
    }
  }

  [[nodiscard]] std::string address() const {
    return "127.0.0.1:" + std::to_string(ntohs(own_.sin_port));
  }

  /// Passes on one connection, or what one side has sent. False if there was nothing for a moment.
  bool pass() {
    poll(sockets_.data(), sockets_.size(), 1);
    if (sockets_[0].revents != 0) {
      sockets_.push_back({.fd = accept(sockets_[0].fd, nullptr, nullptr), .events = POLLIN});
      sockets_.push_back({.fd = make_socket(), .events = POLLIN});
      EXPECT_EQ(connect(sockets_.back().fd, reinterpret_cast<sockaddr*>(&to_), sizeof to_), 0);
      return true;
    }
    for (std::size_t i = 1; i < sockets_.size(); ++i) {
      std::array<char, 4096> bytes{};
      const ssize_t got = recv(sockets_[i].fd, bytes.data(), bytes.size(), MSG_DONTWAIT);
      if (got > 0) {
        const int other = sockets_[i % 2 == 1 ? i + 1 : i - 1].fd;
        EXPECT_EQ(send(other, bytes.data(), got, MSG_NOSIGNAL), got);
        return true;
      }
    }
    return false;
  }

 private:
  static sockaddr_in loopback(std::uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  }
  static int make_socket() {
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
  }

  sockaddr_in to_;
  sockaddr_in own_ = loopback(0);
  std::vector<pollfd> sockets_;  // The listening one, and then pairs.
};

class Crossing : public OnEachTransport {};
ON_EACH_TRANSPORT(Crossing);

TEST_P(Crossing, HandshakeThatIsHeldAtAnyStepAndTheOppositeOneBothSucceed) {
  const Engine first = engine();
  const Engine second = engine();
  const Listener listener = second.listen(kLoopback);
  int held_at = 0;
  for (bool was_held = true; was_held; ++held_at) {
    SCOPED_TRACE(held_at);
    Relay relay(listener.port());
    const auto finish = [&](auto& request) {
      while (!request.test()) {
        relay.pass();
        first.progress();
        second.progress();
      }
      return request.wait();
    };
    const auto check = [&](const Endpoint& from, const Endpoint& to) {
      const Bytes out = pattern(100, held_at);
      Bytes in(out.size());
      Request send = from.send(kTag, out);
      Request receive = to.recv(kTag, in);
      finish(send);
      finish(receive);
      EXPECT_TRUE(in == out);
    };

    EndpointRequest dialling = first.connect(relay.address());
    for (int passed = 0; passed < held_at && !dialling.test();) {
      passed += relay.pass() ? 1 : 0;
    }
    was_held = dialling.pending();
    const Connection opposite(second, first);
    EndpointRequest accepting = listener.accept();
    const Endpoint dialled = finish(dialling);
    const Endpoint accepted = finish(accepting);
    check(dialled, accepted);
    check(opposite.near, opposite.far);
  }
  EXPECT_GT(held_at, 4);
}

}  // namespace
}  // namespace adverb::test
