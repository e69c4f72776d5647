// Which receive gets which message.
#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

/// Looks once, without leaving a probe behind.
bool is_waiting(const EndpointRef& from, Tag tag) {
  return adv_probe(from.handle(), tag, nullptr, nullptr, nullptr) == ADV_OK;
}

CASE(Matching, TagsMayBeReceivedInAnyOrder) {
  run_both([](Side& side) {
    std::vector<Outgoing> outgoing;
    const std::vector<std::size_t> sizes = side.sizes();
    // The last two differ only in their upper halves.
    const std::vector<Tag> tags = {0, 1, kAnyTag, 5, Tag{1} << 32 | 5, Tag{1} << 63 | 5};
    outgoing.reserve(tags.size());
    for (std::size_t i = 0; i < tags.size(); ++i) {
      outgoing.emplace_back(side.peer, tags[i], sizes[i % sizes.size()]);
    }
    for (std::size_t i = tags.size(); i-- > 0;) {
      receive(side.peer, tags[i], sizes[i % sizes.size()]);
    }
    for (Outgoing& message : outgoing) {
      message.request.wait();
    }
  });
}

CASE(Matching, MaskIgnoresOnlyItsBits) {
  run(
      [](Side& side) {
        for (const Tag tag : {0x2a1, 0x1b2, 0x1a3, 0x1a4}) {
          send(side.peer, tag, 16);
        }
      },
      [](Side& side) {
        EXPECT_EQ(receive(side.peer, 0x1af, 16, {.ignore = 0x00f}).tag, 0x1a3U);
        EXPECT_EQ(receive(side.peer, 0x100, 16, {.ignore = 0x0ff}).tag, 0x1b2U);
        EXPECT_EQ(receive(side.peer, 0, 16, {.ignore = kAnyTag}).tag, 0x2a1U);
        EXPECT_EQ(receive(side.peer, 0x0a4, 16, {.ignore = 0xf00}).tag, 0x1a4U);
      });
}

CASE(Matching, OldestReceiveWinsWhateverItsKind) {
  run(
      [](Side& side) {
        side.sync();
        for (std::size_t size = 1; size <= 6; ++size) {
          send(side.peer, 7, size);
        }
      },
      [](Side& side) {
        const Options any{.ignore = kAnyTag};
        std::vector<Incoming> posted;
        posted.emplace_back(side.engine, 0, 1, any);
        posted.emplace_back(side.peer, 7, 2);
        posted.emplace_back(side.peer, 0, 3, any);
        posted.emplace_back(side.engine, 7, 4);
        posted.emplace_back(side.peer, 7, 5);
        posted.emplace_back(side.engine, 0, 6, any);
        side.sync();
        for (Incoming& message : posted) {
          EXPECT_EQ(message.check().tag, 7U);
        }
      });
}

CASE(Matching, ChannelsAreSeparate) {
  constexpr std::uint32_t kLast = UINT32_MAX;
  run(
      [](Side& side) {
        Outgoing last(side.peer, 1, side.large(), {.channel = kLast});
        send(side.peer, 1, 20, {.channel = 2});
        send(side.peer, 1, 10);
        last.request.wait();
      },
      [](Side& side) {
        Incoming stranger(side.engine, 0, 64, {.channel = 3, .ignore = kAnyTag});
        receive(side.peer, 0, 10, {.ignore = kAnyTag});
        receive(side.peer, 1, 20, {.channel = 2});
        receive(side.peer, 1, side.large(), {.channel = kLast});
        EXPECT_FALSE(stranger.request.test());
      });
}

CASE_IF(Matching, AnySourceTakesFromEveryPeerInItsOrder, target().one_host()) {
  const auto sender = [](Side& side) {
    side.tell(side.engine.id());
    send_each_size(side);
  };
  run(
      [](Side& side) {
        EXPECT_EQ(side.hear<std::uint64_t>(0), side.peer.peer_id());
        EXPECT_EQ(side.hear<std::uint64_t>(1), side.third_side.peer_id());
        std::map<adv_endpoint*, std::vector<std::size_t>> seen;
        for (std::size_t i = 0; i < 2 * side.sizes().size(); ++i) {
          Incoming message(side.engine, 0, side.large(), {.ignore = kAnyTag});
          const Result result = message.request.wait();
          EXPECT_TRUE(has_pattern(message.buffer.view().first(result.size), result.tag));
          seen[result.endpoint].push_back(result.size);
        }
        EXPECT_EQ(seen[side.peer.handle()], side.sizes());
        EXPECT_EQ(seen[side.third_side.handle()], side.sizes());
      },
      sender, sender);
}

CASE_IF(Matching, ReceiveFromOnePeerIgnoresTheOthers, target().one_host()) {
  run(
      [](Side& side) {
        Incoming wanted(side.third_side, 1, 22);
        side.sync();
        side.peer.probe(1).wait();
        EXPECT_FALSE(wanted.request.test());
        side.sync();
        EXPECT_EQ(wanted.check().source(), side.third_side);
        EXPECT_EQ(Incoming(side.engine, 1, 11).check().source(), side.peer);
      },
      [](Side& side) {
        side.sync();
        send(side.peer, 1, 11);
        side.sync();
      },
      [](Side& side) {
        side.sync();
        side.sync();
        send(side.peer, 1, 22);
      });
}

CASE(Probe, ReportsAMessageAndLeavesIt) {
  run(send_each_size, [](Side& side) {
    for (const std::size_t size : side.sizes()) {
      const Result probed = side.engine.probe_any(0, {.ignore = kAnyTag}).wait();
      EXPECT_EQ(probed.size, size);
      EXPECT_EQ(probed.tag, size);
      EXPECT_EQ(probed.source(), side.peer);
      EXPECT_TRUE(is_waiting(side.peer, size));
      receive(side.peer, size, size);
      EXPECT_FALSE(is_waiting(side.peer, size));
    }
  });
}

CASE(Probe, ClaimHidesAMessageUntilItsTicketIsUsedOnce) {
  run(
      [](Side& side) {
        for (const std::size_t size : side.sizes()) {
          Outgoing claimed(side.peer, 1, size);
          send(side.peer, 1, 5);
          claimed.request.wait();
        }
      },
      [](Side& side) {
        for (const std::size_t size : side.sizes()) {
          const Result probed = side.peer.probe(1, {.claim = true}).wait();
          ASSERT_EQ(probed.size, size);
          receive(side.peer, 1, 5);
          Bytes bytes(size);
          EXPECT_EQ(side.engine.recv_claimed(probed, bytes).wait().size, size);
          EXPECT_TRUE(has_pattern(bytes, 1));
          EXPECT_TRUE(ends_with(side.engine.recv_claimed(probed, bytes), Errc::invalid_argument));
        }
      });
}

CASE(Connecting, EngineCanConnectToItself) {
  run_both([](Side& side) {
    const Listener listener = side.engine.listen(Side::host() + ":0");
    EndpointRequest accepting = listener.accept();
    const Endpoint out = side.engine.connect(listener.address()).wait();
    const Endpoint in = accepting.wait();
    EXPECT_EQ(out.path().transport, target().transport);
    EXPECT_EQ(out.peer_id(), side.engine.id());
    for (const std::size_t size : side.sizes()) {
      Outgoing message(out, size, size);
      receive(in, size, size);
      message.request.wait();
    }
    out.close().wait();
  });
}

CASE(Connecting, TwoEndpointsToOnePeerAreSeparate) {
  run_both([](Side& side) {
    const Endpoint other = side.connect(side.engine);
    EXPECT_EQ(other.peer_id(), side.peer.peer_id());
    send(side.peer, 1, 10);
    exchange(other, 1, 20);
    receive(side.peer, 1, 10);
  });
}

CASE(Connecting, PortWithoutAListenerIsUnreachable) {
  run_both([](Side& side) {
    const File reserved = bind_tcp(Side::host(), 0);
    const std::string address = Side::host() + ":" + std::to_string(port_of(reserved));
    const Result result = side.engine.connect(address).try_wait();
    EXPECT_EQ(result.status, Errc::unreachable);
    EXPECT_NE(result.error.find(address), std::string::npos) << result.error;
  });
}

}  // namespace
}  // namespace adverb::conformance
