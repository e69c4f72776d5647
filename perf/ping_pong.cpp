// send_lat and write_lat: the sides answer each other's messages in turn.
//
// A huge message has one buffer for both directions. That is safe, as nothing arrives before the
// peer has all of what was sent.

#include "perf/meter.hpp"
#include "perf/round.hpp"

namespace adverb::perf {
namespace {

constexpr std::uint64_t kIncoming = 0;
constexpr std::uint64_t kOutgoing = 1;

class Player {
 public:
  explicit Player(Round& round)
      : round_(round), writes_(round.options().test.verb == Verb::kWrite) {
    post_receives();
    round.trade_keys(writes_ ? round.expose(ADV_RIGHT_WRITE) : RemoteKey{});
  }

  const adv_result& send(std::uint64_t number) {
    round_.fill(kOutgoing, number);
    if (writes_) {
      round_.transfer(sends_, adv_write, kOutgoing, kIncoming);
    } else {
      round_.send(sends_, kOutgoing);
    }
    post_receives();
    return sends_.take();
  }

  const adv_result& receive() { return receives_.take(); }

  void mark() {
    round_.mark(sends_);
    sends_.take();
  }

  void post_receives() {
    while (!receives_.full()) {
      round_.receive(receives_, kIncoming);
    }
  }

 private:
  Round& round_;
  bool writes_;
  Window sends_{1};
  // With two, the answer's receive is posted before a send, and the next while the send travels.
  Window receives_{2};
};

}  // namespace

Row measure_ping_pong(Round& round) {
  Player player(round);
  std::uint64_t number = 0;
  Row row;
  Meter meter(round);
  for (const Phase phase : kPhases) {
    meter.start(phase);
    for (; meter.next(); ++number) {
      meter.note(player.send(number));
      round.expect_message(player.receive());
      round.verify(kIncoming, number);
      meter.lap();
    }
    row = meter.finish();
    player.mark();
    round.settle(number, 0);
  }
  return row;
}

void serve_ping_pong(Round& round) {
  Player player(round);
  std::uint64_t number = 0;
  for ([[maybe_unused]] const Phase phase : kPhases) {
    player.post_receives();
    for (; !round.is_mark(player.receive(), number); ++number) {
      round.verify(kIncoming, number);
      player.send(number);
    }
    round.settle(0, number);
  }
}

}  // namespace adverb::perf
