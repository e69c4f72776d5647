// Lengths at the edges: none, more than a device takes at once, and more than 31 or 32 bits hold.
#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

CASE(Lengths, EveryOperationTakesNoneWithANullPointer) {
  run_both([](Side& side) {
    const Region region(side.context, ConstBuffer());
    const Exposure exposure = side.engine.expose({}, ADV_RIGHT_READ | ADV_RIGHT_WRITE);
    side.tell(exposure.key());
    const auto key = side.hear<RemoteKey>();
    EXPECT_EQ(side.peer.write(key, 0, {}).wait().size, 0U);
    EXPECT_EQ(side.peer.read(key, 0, {}).wait().size, 0U);
    EXPECT_EQ(side.peer.write(key, std::span<const Range>()).wait().size, 0U);
    EXPECT_EQ(side.peer.read(key, std::span<const Range>()).wait().size, 0U);

    side.peer.send(1, {}, {.region = &region}).wait();
    const Result claimed = side.peer.probe(1, {.claim = true}).wait();
    EXPECT_EQ(side.engine.recv_claimed(claimed, {}).wait().size, 0U);

    // An empty write must not pass for the stream's end.
    const ByteStream stream(side.peer);
    const Bytes out = pattern(1, 8);
    Bytes in(out.size());
    EXPECT_EQ(stream.read({}).wait().size, 0U);
    stream.write({}).wait();
    stream.write(out).wait();
    EXPECT_EQ(stream.read(in, {.fill = true}).wait().size, in.size());
    EXPECT_TRUE(same(in, out));
    side.sync();
  });
}

CASE_IF(Lengths, SegmentsThatOnlyTogetherPassTheDevicesLimitArrive, target().model()) {
  static constexpr std::uint32_t kLimit = 64 * kKiB;
  run_both({.max_message = kLimit}, [](Side& side) {
    Bytes bytes = pattern(side.index(), 3 * kLimit - 1);
    // They adjoin, so that merging them would be possible.
    const View all(bytes);
    const std::vector parts{segment(all.first(kLimit)), segment(all.subspan(kLimit, kLimit)),
                            segment(all.subspan(2 * kLimit))};
    Request request = side.index() == 0 ? side.peer.send(1, parts) : side.peer.recv(1, parts);
    EXPECT_EQ(protocol_of(request.wait()), "rendezvous");
    EXPECT_TRUE(has_pattern(bytes, 0));
  });
}

// Nothing is moved, so this is cheap. Soft-RoCE would pin the pages.
CASE_IF(Lengths, AtTwoAndFourGibibytesAreReportedInFull, !target().lab()) {
  static constexpr std::array<std::size_t, 3> kSizes{1ULL << 31, 1ULL << 32, (1ULL << 32) + 1};
  run(
      [](Side& side) {
        const Pages piece(8 * kMiB);
        for (const std::size_t size : kSizes) {
          std::vector<Segment> parts(size / piece.view().size(), segment(piece.view()));
          parts.push_back(segment(piece.view().first(size % piece.view().size())));
          EXPECT_EQ(side.peer.send(1, parts).wait().size, size);
        }
      },
      [](Side& side) {
        for (const std::size_t size : kSizes) {
          EXPECT_EQ(side.peer.probe(1).wait().size, size);
          Incoming message(side.peer, 1, 8);
          const Result result = message.request.try_wait();
          EXPECT_EQ(result.status, Errc::truncated);
          EXPECT_EQ(result.size, size);
        }
      });
}

}  // namespace
}  // namespace adverb::conformance
