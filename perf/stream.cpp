// send_bw: the client sends, and the server has receives waiting. With -b each does both.

#include "perf/meter.hpp"
#include "perf/round.hpp"

namespace adverb::perf {
namespace {

class Sender {
 public:
  explicit Sender(Round& round) : round_(round), sends_(round.layout().depth), meter_(round) {}

  [[nodiscard]] Meter& meter() { return meter_; }
  [[nodiscard]] bool full() const { return sends_.full(); }
  [[nodiscard]] std::uint64_t total() const { return number_; }

  void send() {
    if (sends_.full()) {
      meter_.note(sends_.take());
    }
    round_.fill(number_, number_);
    round_.send(sends_, number_++);
  }

  void mark() { round_.mark(mark_); }

  void drain() {
    while (!sends_.empty()) {
      meter_.note(sends_.take());
    }
    mark_.take();
  }

 private:
  Round& round_;
  Window sends_;
  Window mark_{1};
  Meter meter_;
  std::uint64_t number_ = 0;
};

class Receiver {
 public:
  explicit Receiver(Round& round) : round_(round), receives_(depth_for(round)) {
    while (!receives_.full()) {
      round_.receive(receives_, posted_++);
    }
  }

  [[nodiscard]] std::uint64_t total() const { return number_; }

  /// Waits for a message. Returns false if the mark came instead.
  bool receive() {
    const bool message = !round_.is_mark(receives_.take(), number_);
    if (message) {
      round_.verify(taken_, number_++);
    }
    ++taken_;
    round_.receive(receives_, posted_++);
    return message;
  }

 private:
  static std::uint64_t depth_for(const Round& round) {
    const Options& options = round.options();
    const std::uint64_t wanted = options.connections * options.receive_depth;
    return options.check ? std::min(wanted, round.layout().depth) : wanted;
  }

  Round& round_;
  Window receives_;
  std::uint64_t number_ = 0;
  // Marks take receives too, so these count apart from the messages.
  std::uint64_t posted_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace

Row measure_stream(Round& round) {
  Sender sender(round);
  round.trade_keys();
  Row row;
  for (const Phase phase : kPhases) {
    for (sender.meter().start(phase); sender.meter().next();) {
      sender.send();
    }
    sender.mark();
    sender.drain();
    round.settle(sender.total(), 0);
    row = sender.meter().finish();
  }
  return row;
}

void serve_stream(Round& round) {
  Receiver receiver(round);
  round.trade_keys();
  for ([[maybe_unused]] const Phase phase : kPhases) {
    while (receiver.receive()) {
    }
    round.settle(0, receiver.total());
  }
}

Row measure_stream_both_ways(Round& mine, Round& theirs) {
  Sender sender(mine);
  Receiver receiver(theirs);
  mine.trade_keys();
  Row row;
  for (const Phase phase : kPhases) {
    bool receiving = true;
    for (sender.meter().start(phase); sender.meter().next();) {
      // A side takes a message for each send that it waits for, so the one that is behind always
      // finds both a message and a receive.
      if (sender.full() && receiving) {
        receiving = receiver.receive();
      }
      sender.send();
    }
    sender.mark();
    while (receiving) {
      receiving = receiver.receive();
    }
    sender.drain();
    mine.settle(sender.total(), receiver.total());
    row = sender.meter().finish();
  }
  return row;
}

}  // namespace adverb::perf
