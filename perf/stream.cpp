// send_bw: the client sends, and the server has receives waiting.

#include "perf/meter.hpp"
#include "perf/round.hpp"

namespace adverb::perf {
namespace {

// perftest's default.
constexpr std::uint64_t kReceiveDepth = 512;

}  // namespace

Row measure_stream(Round& round) {
  Window sends(round.layout().depth);
  round.trade_keys(0);
  std::uint64_t number = 0;
  Row row;
  Meter meter(round.options(), round.layout());
  for (const Phase phase : kPhases) {
    meter.start(phase);
    for (; meter.next(); ++number) {
      if (sends.full()) {
        meter.note(sends.take());
      }
      round.fill(number, number);
      round.send(sends, number);
    }
    while (!sends.empty()) {
      meter.note(sends.take());
    }
    round.end_phase(number);
    row = meter.finish();
  }
  return row;
}

void serve_stream(Round& round) {
  const std::uint64_t depth = round.layout().depth;
  Window receives(round.options().check ? depth : std::max(depth, kReceiveDepth));
  // Marks take receives too, so these count apart from the messages.
  std::uint64_t posted = 0;
  std::uint64_t taken = 0;
  while (!receives.full()) {
    round.receive(receives, posted++);
  }
  round.trade_keys(0);
  std::uint64_t number = 0;
  for (std::size_t phases = 0;; ++taken) {
    if (!round.phase_ended(receives.take(), number)) {
      round.verify(taken, number++);
    } else if (++phases == kPhases.size()) {
      return;
    }
    round.receive(receives, posted++);
  }
}

}  // namespace adverb::perf
