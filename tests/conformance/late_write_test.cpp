// Memory that a one-sided operation has given back is not written later, however late its peer is.
#include "tests/conformance/suite.hpp"

namespace adverb::conformance {
namespace {

// A real card answers a read whatever its process does.
CASE_IF(Cancel, OneSidedReadIsNotAnsweredIntoItsBufferLater, !target().lab()) {
  run(
      [](Side& side) {
        const Bytes memory = pattern(1, kMiB);
        const Exposure exposure = side.engine.expose(memory);
        side.tell(exposure.key());
        exchange(side.peer, 2, 8);
        side.sync();
        side.stall(true);
        side.sync_idle();
        side.sync_idle();
        side.stall(false);
        EXPECT_FALSE(side.peer.recv(1, {}).try_wait());
        side.sync();
      },
      [](Side& side) {
        const auto key = side.hear<RemoteKey>();
        exchange(side.peer, 2, 8);
        side.sync();
        side.sync();
        Guarded buffer(kMiB);
        Request read = side.peer.read(key, 0, buffer.view());
        side.engine.progress();
        read.cancel();
        EXPECT_TRUE(ends_with(read, Errc::aborted));
        buffer.reset();
        side.sync();
        side.sync();
        EXPECT_TRUE(buffer.untouched());
      });
}

}  // namespace
}  // namespace adverb::conformance
