// Peers that connect at the same moment, restart, or leave before they are connected.
#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

/// Where the other side listens, given where this one does.
std::string swap_addresses(Side& side, const Listener& listener) {
  side.tell(listener.port());
  return Side::address_of_peer(side.hear<std::uint16_t>());
}

CASE(Connecting, BothWaysAtOnceGivesTwoEndpointsThatWork) {
  run_both([](Side& side) {
    const Listener listener = side.engine.listen(Side::host() + ":0");
    const std::string address = swap_addresses(side, listener);
    for (std::size_t round = 0; round < scaled(5, 1); ++round) {
      side.sync();
      EndpointRequest dialling = side.engine.connect(address);
      const Endpoint accepted = listener.accept().wait();
      const Endpoint dialled = dialling.wait();
      for (const std::size_t size : side.sizes()) {
        Outgoing out(dialled, 1, size);
        Outgoing back(accepted, 2, size);
        receive(accepted, 1, size);
        receive(dialled, 2, size);
        out.request.wait();
        back.request.wait();
      }
      EXPECT_EQ(accepted.peer_id(), side.peer.peer_id());
      EXPECT_EQ(dialled.peer_id(), side.peer.peer_id());
      side.sync();
    }
  });
}

CASE(Connecting, PeerThatRestartsAtTheSameAddressIsANewPeer) {
  run(
      [](Side& side) {
        const std::string address = Side::address_of_peer(side.hear<std::uint16_t>());
        const Endpoint before = side.engine.connect(address).wait();
        exchange(before, 1, 8);
        Incoming unanswered(before, 2, 8);
        side.sync();
        side.sync();
        const Endpoint after = side.engine.connect(address).wait();
        EXPECT_NE(after.peer_id(), before.peer_id());
        exchange(after, 2, 8);
        EXPECT_FALSE(unanswered.request.try_wait());
        EXPECT_TRUE(unanswered.buffer.untouched());
        // The end of the old endpoint leaves the new one alone.
        exchange(after, 3, side.large());
        side.sync();
      },
      [](Side& side) {
        std::uint16_t port = 0;
        {
          const Engine engine(side.context);
          const Listener listener = engine.listen(Side::host() + ":0");
          side.tell(port = listener.port());
          const Endpoint peer = listener.accept().wait();
          exchange(peer, 1, 8);
          side.sync();
        }
        const Engine engine(side.context);
        const Listener listener = engine.listen(Side::host() + ":" + std::to_string(port));
        side.sync();
        const Endpoint peer = listener.accept().wait();
        exchange(peer, 2, 8);
        exchange(peer, 3, side.large());
        side.sync();
      });
}

CASE(Close, BeforeThePeerHasAcceptedLosesNothing) {
  run(
      [](Side& side) {
        const Listener listener = side.engine.listen(Side::host() + ":0");
        side.tell(listener.port());
        side.sync();
        const Endpoint late = listener.accept().wait();
        receive(late, 1, 8);
        EXPECT_TRUE(ends_with(late.recv(2, {}), Errc::closed));
      },
      [](Side& side) {
        const std::string address = Side::address_of_peer(side.hear<std::uint16_t>());
        const Endpoint peer = side.engine.connect(address).wait();
        send(peer, 1, 8);
        peer.close().wait();
        side.sync();
      });
}

}  // namespace
}  // namespace adverb::conformance
