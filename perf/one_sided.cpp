// write_bw and the read and atomic tests: the client works on the server's memory. The server
// waits inside its engine, which so carries out whatever the link cannot. With -b each is both.

#include <fmt/core.h>

#include "perf/meter.hpp"
#include "perf/round.hpp"

namespace adverb::perf {
namespace {

// Changes every byte of a word, so that a swapped or cut operand shows.
constexpr std::uint64_t kAddend = 0x0123456789abcdef;

/// Under --check, the messages that the server is to fill before they are read, or to verify after
/// they were written. An empty one ends the round.
struct Batch {
  std::uint64_t first = 0;
  std::uint64_t count = 0;
};

RemoteKey expose(Round& round) {
  const Verb verb = round.options().test.verb;
  return round.expose(verb == Verb::kAtomic  ? ADV_RIGHT_ATOMIC
                      : verb == Verb::kWrite ? ADV_RIGHT_WRITE
                                             : ADV_RIGHT_READ);
}

void serve(const Round& round, const Batch& batch) {
  for (std::uint64_t i = 0; i < std::min(batch.count, round.layout().buffers); ++i) {
    const std::uint64_t number = batch.first + i;
    if (round.options().test.verb == Verb::kRead) {
      round.fill(number, number);
    } else {
      round.verify(number, number);
    }
  }
}

/// With -b, the sides serve each other's batches together. Returns false once both have none.
bool swap_batches(const Round& served, const Batch& mine) {
  const Batch theirs = served.session().trade(mine);
  if (mine.count == 0 && theirs.count == 0) {
    return false;
  }
  serve(served, theirs);
  served.session().trade(theirs);
  return true;
}

class Initiator {
 public:
  /// `served` is what the peer works on with -b, and otherwise null.
  Initiator(Round& round, const Round* served)
      : round_(round),
        served_(served),
        options_(round.options()),
        verb_(options_.test.verb),
        batched_(options_.check && verb_ != Verb::kAtomic),
        window_(round.layout().depth),
        meter_(round) {}

  Row run(Phase phase) {
    meter_.start(phase);
    for (bool more = meter_.next(); more;) {
      const std::uint64_t first = posted_;
      const std::uint64_t batch = round_.layout().buffers;
      if (batched_ && verb_ == Verb::kRead) {
        hand_over({first, batch});
        meter_.skip();
      }
      do {
        post();
        if (window_.full()) {
          take();
        }
        more = meter_.next();
      } while (more && !(batched_ && posted_ - first == batch));
      while (!window_.empty()) {
        take();
      }
      if (batched_ && verb_ == Verb::kWrite) {
        hand_over({first, posted_ - first});
      }
    }
    return meter_.finish();
  }

 private:
  void post() {
    const std::uint64_t number = posted_++;
    if (verb_ == Verb::kWrite) {
      round_.fill(number, number);
      round_.transfer(window_, adv_write, number, number);
    } else if (verb_ == Verb::kRead) {
      round_.transfer(window_, adv_read, number, number);
    } else if (options_.compare_swap) {
      const std::uint64_t before = word_before(number);
      round_.atomic(window_, adv_compare_swap, number, before, before + kAddend);
    } else {
      round_.atomic(window_, adv_fetch_add, number, kAddend);
    }
  }

  void take() {
    const adv_result& result = window_.take();
    if (options_.test.latency) {
      meter_.lap();
    }
    meter_.note(result);
    const std::uint64_t number = taken_++;
    if (verb_ == Verb::kRead) {
      round_.verify(number, number);
    } else if (verb_ == Verb::kAtomic && options_.check && result.value != word_before(number)) {
      round_.session().fail(fmt::format(
          "check failed: atomic operation {} found {:#018x} at offset {}, not {:#018x}.", number,
          result.value, round_.layout().offset(number), word_before(number)));
    }
  }

  // Operations in flight have no order, so under --check each has a word to itself.
  [[nodiscard]] std::uint64_t word_before(std::uint64_t number) const {
    return number / round_.layout().buffers * kAddend;
  }

  void hand_over(const Batch& batch) {
    if (served_ != nullptr) {
      swap_batches(*served_, batch);
    } else {
      round_.session().tell(batch);
      round_.session().hear<Batch>();
    }
  }

  Round& round_;
  const Round* served_;
  const Options& options_;
  Verb verb_;
  bool batched_;
  Window window_;
  Meter meter_;
  std::uint64_t posted_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace

Row measure_one_sided(Round& round) {
  Initiator initiator(round, nullptr);
  round.trade_keys();
  initiator.run(Phase::kWarmUp);
  const Row row = initiator.run(Phase::kMeasure);
  round.session().tell(Batch{});
  return row;
}

void serve_one_sided(Round& round) {
  round.trade_keys(expose(round));
  Session& session = round.session();
  for (auto batch = session.hear<Batch>(); batch.count != 0; batch = session.hear<Batch>()) {
    serve(round, batch);
    session.tell(batch);
  }
}

Row measure_one_sided_both_ways(Round& mine, Round& theirs) {
  Initiator initiator(mine, &theirs);
  mine.trade_keys(expose(theirs));
  Row row;
  for (const Phase phase : kPhases) {
    row = initiator.run(phase);
    // The peer may have further to go.
    while (swap_batches(theirs, {})) {
    }
  }
  return row;
}

}  // namespace adverb::perf
