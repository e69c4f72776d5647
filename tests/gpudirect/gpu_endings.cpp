// A transfer that is cut off between its parts fails on both sides, and leaves its buffers alone.
#include "tests/gpudirect/parts.hpp"

namespace adverb::conformance {
namespace {

enum class Ending { kAbort, kDeath };

// Side 1 ends it when the first part has moved. TCP has no parts; the Death cases cover it.
void cut_off(int sender, Ending ending) {
  for (const Kind kind : {Kind::kDevice, Kind::kDefaultPool}) {
    run_both({.card_checks_keys = true}, [&](Side& side) {
      const Block block = filled(kManyParts * kPart, side.index(), kind);
      const std::vector<Segment> parts = parts_of(block.view);
      Request request =
          side.index() == sender ? side.peer.send(1, parts) : side.peer.recv(1, parts);
      if (side.index() == 1) {
        await_first_part(side);
        if (ending == Ending::kDeath) {
          side.die();
        }
        request.cancel();
        EXPECT_TRUE(ends_with(request, Errc::aborted));
      } else {
        EXPECT_TRUE(ends_with(request, Errc::peer_lost));
      }
      fill(block.view, 2);
      side.engine.progress();
      // A buffer stays allocated until the peer's copies from it have ended.
      if (ending == Ending::kAbort) {
        side.sync();
      }
      EXPECT_TRUE(has_pattern(block.view, 2));
    });
  }
}

CASE_IF(GpuEndings, SenderAborts, !on_path("tcp")) { cut_off(1, Ending::kAbort); }

CASE_IF(GpuEndings, ReceiverAborts, !on_path("tcp")) { cut_off(0, Ending::kAbort); }

CASE_IF(GpuEndings, SenderDies, !on_path("tcp")) { cut_off(1, Ending::kDeath); }

CASE_IF(GpuEndings, ReceiverDies, !on_path("tcp")) { cut_off(0, Ending::kDeath); }

}  // namespace
}  // namespace adverb::conformance
