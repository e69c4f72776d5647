#include "tests/conformance/side.hpp"

#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>

namespace adverb::conformance {

Side::Side(Seat& seat, const Setup& setup)
    : seat_(seat), setup_(setup), context(config()), engine(context, setup.mode) {
  peer = connect(engine);
  if (seat.lines.size() > 1) {
    third_side = connect(engine, 1);
  }
}

Config Side::config() const {
  Config config{{"TRANSPORT", target().transport}};
  if (seat_.devices != nullptr) {
    config.set("DEVICE", seat_.devices->name(index()));
  }
  for (const Settings* settings : {&target().settings, &setup_.settings}) {
    for (const auto& [name, value] : *settings) {
      config.set(name, value);
    }
  }
  return config;
}

std::string Side::host() { return target().lab() ? variable("LAB_ADDRESS") : "127.0.0.1"; }

std::string Side::address_of_peer(std::uint16_t port) {
  return (target().one_host() ? host() : variable("LAB_PEER_ADDRESS")) + ":" + std::to_string(port);
}

Endpoint Side::connect(const Engine& with, std::size_t line) {
  Endpoint endpoint;
  if (index() == 0) {
    const Listener listener = with.listen(host() + ":0");
    port_ = listener.port();
    write(seat_.lines.at(line), &port_, sizeof port_);
    endpoint = listener.accept().wait();
  } else {
    port_ = hear<std::uint16_t>();
    endpoint = with.connect(address_of_peer(port_)).wait();
  }
  EXPECT_EQ(endpoint.path().transport, target().transport) << endpoint.path().why;
  return endpoint;
}

std::vector<std::size_t> Side::sizes() const {
  const Path path = peer.path();
  EXPECT_LT(path.chunked_from, path.rendezvous_from) << "no size is chunked";
  // Odd, so that each ends in the middle of a word, a frame and a page.
  const std::size_t medium = (path.chunked_from + path.rendezvous_from) / 2 | 1;
  const std::size_t large = 2 * path.rendezvous_from + 3;
  // A GPU's memory goes by rendezvous from 64 KiB, in parts of at least 256 KiB.
  if (target().make_space) {
    return {101, std::min<std::size_t>(medium, 60'001), std::max<std::size_t>(large, 300'003)};
  }
  return {101, medium, large};
}

std::string Side::protocol_for(std::size_t size) const {
  const Path path = peer.path();
  if (size >= path.rendezvous_from) {
    // On TCP, copying a shorter one into a frame is cheaper than a system call for it.
    constexpr std::size_t kLeastDirectOnTcp = 16 << 10;
    const bool copied =
        !target().zero_copy || (path.transport == "tcp" && size < kLeastDirectOnTcp);
    return copied ? "copied-rendezvous" : "rendezvous";
  }
  return size >= path.chunked_from ? "chunked-eager" : "eager";
}

void Side::progress_until(const std::function<bool()>& done) const {
  while (!done()) {
    engine.wait();
  }
}

void Side::stall(bool stalled) const {
  if (seat_.devices != nullptr) {
    seat_.devices->pause(index(), stalled);
  }
}

void Side::die() {
  if (seat_.devices != nullptr) {
    seat_.devices->kill(index());
    cut_connections_to(port_);
    seat_.lines.clear();
    throw Died{};
  }
  // Otherwise the supervisor takes the death for the failure that it then is.
  seat_.report->dying = !testing::Test::HasFailure();
  raise(SIGKILL);
  std::abort();
}

void Side::await_death(Where where) {
  note(where);
  char byte = 0;
  EXPECT_FALSE(read(seat_.lines.front(), &byte, 1, false));
  seat_.report->waiting = false;
}

void Side::freeze(std::chrono::milliseconds duration) const {
  seat_.report->freeze = duration;
  raise(SIGSTOP);
}

void Side::finish() {
  seat_.report->finished = true;
  // Side 0 ends its lines last, when it has seen the end of all others.
  if (index() != 0 && !seat_.lines.empty()) {
    shutdown(seat_.lines.front().get(), SHUT_WR);
  }
  for (const File& line : seat_.lines) {
    char byte = 0;
    EXPECT_FALSE(read(line, &byte, 1, true)) << "another side waits in a barrier";
  }
  seat_.lines.clear();
}

void Side::barrier(bool progress, Where where) {
  char byte = 0;
  if (index() != 0) {
    tell(byte);
  }
  for (const File& line : seat_.lines) {
    expect_read(line, &byte, 1, progress, where);
  }
  if (index() == 0) {
    tell(byte);
  }
}

void Side::write(const File& line, const void* data, std::size_t size) {
  checked(static_cast<int>(::send(line.get(), data, size, MSG_NOSIGNAL)), "telling another side");
}

bool Side::read(const File& line, void* data, std::size_t size, bool progress) const {
  if (progress && engine.handle() != nullptr && setup_.mode == Mode::kPolled) {
    std::array<pollfd, 2> watched{{{line.get(), POLLIN}, {engine.descriptor(), POLLIN}}};
    while (watched[0].revents == 0) {
      const bool idle = !engine.progress() && engine.arm();
      checked(poll(watched.data(), watched.size(), idle ? -1 : 0), "poll");
    }
  }
  return recv(line.get(), data, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

void Side::expect_read(const File& line, void* data, std::size_t size, bool progress, Where where) {
  note(where);
  if (!read(line, data, size, progress)) {
    throw std::runtime_error("another side ended early");
  }
  seat_.report->waiting = false;
}

void Side::note(Where where) const {
  seat_.report->file = where.file_name();
  seat_.report->line = where.line();
  seat_.report->waiting = true;
}

}  // namespace adverb::conformance
