// Operations follow their stream. One that blocked the host would hang these cases.
#include "tests/gpudirect/gpu_suite.hpp"

namespace adverb::conformance {
namespace {

// The sizes in each protocol: with the second, the longest is chunked on every link.
void for_each_protocol(const Script& first, const Script& second) {
  for (const char* protocol : {"auto", "eager"}) {
    run({.settings = {{"PROTOCOL", protocol}}}, first, second);
  }
}

std::vector<Block> one_of_each_size(Tag seed) {
  std::vector<Block> blocks;
  blocks.reserve(kGpuSizes.size());
  for (const std::size_t size : kGpuSizes) {
    blocks.push_back(filled(size, seed++));
  }
  return blocks;
}

CASE(GpuStreams, SendsWaitForTheirStreamAndKeepTheirOrder) {
  for_each_protocol(
      [](Side& side) {
        const auto buffers = one_of_each_size(100);
        const auto fresh = one_of_each_size(0);
        const Bytes last = pattern(buffers.size(), 8);
        const BusyStream stream;
        std::vector<Request> requests;
        for (Tag tag = 0; tag < buffers.size(); ++tag) {
          stream.copy(buffers[tag].view, fresh[tag].view);
          requests.push_back(side.peer.send(tag, buffers[tag].view, {.stream = stream.get()}));
        }
        requests.push_back(side.peer.send(buffers.size(), last));
        side.peer.recv(9, {}).wait();
        for (Request& request : requests) {
          EXPECT_FALSE(request.test());
        }
        stream.release();
        for (Request& request : requests) {
          request.wait();
        }
      },
      [](Side& side) {
        side.peer.send(9, {}).wait();
        for (Tag tag = 0; tag <= kGpuSizes.size(); ++tag) {
          const std::size_t size = tag < kGpuSizes.size() ? kGpuSizes.at(tag) : 8;
          EXPECT_EQ(receive(side.peer, 0, size, {.ignore = kAnyTag}).tag, tag);
        }
      });
}

void receive_after_stream(bool sends_first) {
  for_each_protocol(
      [=](Side& side) {
        const auto messages = one_of_each_size(0);
        if (!sends_first) {
          side.sync();
        }
        std::vector<Request> requests;
        requests.reserve(messages.size());
        for (Tag tag = 0; tag < messages.size(); ++tag) {
          requests.push_back(side.peer.send(tag, messages[tag].view));
        }
        side.peer.send(1, {}, {.channel = 1}).wait();
        for (Request& request : requests) {
          request.wait();
        }
      },
      [=](Side& side) {
        // A kernel that ran after the message had landed would put these in its place.
        const auto stale = one_of_each_size(100);
        const auto buffers = one_of_each_size(200);
        const auto await_all = [&] { side.peer.recv(1, {}, {.channel = 1}).wait(); };
        if (sends_first) {
          await_all();
        }
        std::vector<Request> requests;
        {
          const BusyStream stream;
          for (std::size_t i = 0; i < buffers.size(); ++i) {
            stream.copy(buffers[i].view, stale[i].view);
            requests.push_back(
                side.peer.recv(0, buffers[i].view, {.ignore = kAnyTag, .stream = stream.get()}));
          }
          if (!sends_first) {
            side.sync();
            await_all();
          }
          for (Request& request : requests) {
            EXPECT_FALSE(request.test());
          }
        }
        for (Tag tag = 0; tag < buffers.size(); ++tag) {
          EXPECT_EQ(requests[tag].wait().tag, tag);
          EXPECT_TRUE(has_pattern(buffers[tag].view, tag));
        }
      });
}

CASE(GpuStreams, PostedReceivesWaitForTheirStream) { receive_after_stream(false); }

CASE(GpuStreams, LateReceivesWaitForTheirStream) { receive_after_stream(true); }

CASE(GpuStreams, WaitingOperationsCanBeCancelled) {
  run_both([](Side& side) {
    const Block buffer = filled(kLong, 7);
    {
      const BusyStream stream;
      const Options options{.stream = stream.get()};
      for (const std::size_t size : kGpuSizes) {
        const View part = buffer.view.first(size);
        Request request =
            side.index() == 0 ? side.peer.send(1, part, options) : side.peer.recv(1, part, options);
        side.sync();
        request.cancel();
        EXPECT_TRUE(ends_with(request, Errc::cancelled));
      }
      side.sync();  // Or the next message could match the last receive before it is cancelled.
      Bytes host(9);
      pass(side, 0, host, 1);
    }
    EXPECT_TRUE(has_pattern(buffer.view, 7));
  });
}

// Side 1 has receives that have matched but wait for their stream, and a send that waits too.
void interrupt_waiting(const std::function<void(Side&, std::vector<Request>&)>& interrupt) {
  run(
      [](Side& side) {
        const auto messages = one_of_each_size(0);
        std::vector<Request> requests;
        requests.reserve(messages.size());
        for (const Block& message : messages) {
          requests.push_back(side.peer.send(1, message.view));
        }
        side.peer.send(2, {}).wait();
        EXPECT_FALSE(requests.back().try_wait());
        side.sync();
      },
      [&](Side& side) {
        const auto buffers = one_of_each_size(100);
        const Block unsent = filled(kLong, 0);
        {
          const BusyStream stream;
          const Options options{.stream = stream.get()};
          std::vector<Request> requests;
          requests.reserve(buffers.size() + 1);
          for (const Block& buffer : buffers) {
            requests.push_back(side.peer.recv(1, buffer.view, options));
          }
          requests.push_back(side.peer.send(3, unsent.view, options));
          side.peer.recv(2, {}).wait();
          interrupt(side, requests);
          for (Request& request : requests) {
            EXPECT_FALSE(request.try_wait());
          }
        }
        side.sync();
        for (std::size_t i = 0; i < buffers.size(); ++i) {
          EXPECT_TRUE(has_pattern(buffers[i].view, 100 + i));
        }
      });
}

CASE(GpuStreams, WaitingOperationsEndWithTheirEndpoint) {
  interrupt_waiting([](Side& side, std::vector<Request>& /*requests*/) { side.peer = {}; });
}

CASE(GpuStreams, WaitingOperationsEndWithTheirEngine) {
  interrupt_waiting([](Side& side, std::vector<Request>& /*requests*/) {
    side.peer = {};
    side.engine = Engine(side.context);
  });
}

CASE(GpuStreams, MatchedReceivesThatWaitCanBeCancelled) {
  interrupt_waiting([](Side& side, std::vector<Request>& requests) {
    for (Request& request : requests) {
      request.cancel();
      EXPECT_FALSE(request.try_wait());
    }
    side.peer = {};
  });
}

CASE(GpuStreams, DefaultStreamMayBeNamed) {
  run_both([](Side& side) {
    const InContext in(gpus().context());
    const Block block = allocate(kLong);
    for (const std::size_t size : kGpuSizes) {
      pass(side, 0, block.view.first(size), size, {.stream = nullptr});
    }
  });
}

CASE(GpuStreams, WaitingReceivesKeepWhatArrivedBeforeThePeerClosed) {
  run(
      [](Side& side) {
        side.sync();
        send(side.peer, 1, kGpuSizes[0]);
        send(side.peer, 2, kGpuSizes[1]);
        side.peer.close().wait();
      },
      [](Side& side) {
        const Block one = allocate(kGpuSizes[0]);
        const Block two = allocate(kGpuSizes[1]);
        const BusyStream stream;
        Request first = side.peer.recv(1, one.view, {.stream = stream.get()});
        Request second = side.engine.recv_any(2, two.view, {.stream = stream.get()});
        side.sync();
        EXPECT_TRUE(ends_with(side.peer.probe(3), Errc::closed));
        stream.release();
        first.wait();
        second.wait();
        EXPECT_TRUE(has_pattern(one.view, 1));
        EXPECT_TRUE(has_pattern(two.view, 2));
      });
}

CASE(GpuStreams, CloseWaitsForASendThatWaits) {
  run(
      [](Side& side) {
        const Block message = filled(kGpuSizes[0], 1);
        const BusyStream stream;
        Request sent = side.peer.send(1, message.view, {.stream = stream.get()});
        Request closed = side.peer.close();
        side.sync();
        EXPECT_FALSE(closed.test());
        stream.release();
        closed.wait();
        sent.wait();
      },
      [](Side& side) {
        side.sync();
        receive(side.peer, 1, kGpuSizes[0]);
      });
}

CASE(GpuStreams, ClaimedMessageWaitsForTheStreamAndWakesAnEventLoop) {
  run(send_each_size, [](Side& side) {
    for (const std::size_t size : side.sizes()) {
      const Block stale = filled(size, 0);
      const Block buffer = allocate(size);
      const Result claimed = side.peer.probe(size, {.claim = true}).wait();
      const BusyStream stream;
      stream.copy(buffer.view, stale.view);
      Request request = side.engine.recv_claimed(claimed, buffer.view, {.stream = stream.get()});
      EXPECT_FALSE(request.test());
      while (!request.test()) {
        const bool idle = side.engine.arm();
        stream.release();
        EXPECT_TRUE(!idle || readable(side.engine.descriptor(), -1));
      }
      request.wait();
      EXPECT_TRUE(has_pattern(buffer.view, size));
    }
  });
}

}  // namespace
}  // namespace adverb::conformance
