#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "memory/region.hpp"
#include "protocol/backlog.hpp"
#include "protocol/exposures.hpp"
#include "protocol/matcher.hpp"
#include "protocol/operation.hpp"
#include "protocol/rails.hpp"
#include "protocol/returned_message.hpp"

namespace adverb::protocol {

struct Limits {
  /// Replaces the links' own thresholds, and their tuning.
  std::optional<std::uint64_t> rendezvous_from;
  std::uint64_t unmatched_per_peer = 0;  ///< Bytes, past which senders keep their data.
  std::uint64_t unmatched_total = 0;
  std::uint64_t unmatched_limit = 0;  ///< Messages, at which senders pause.
  /// Bytes kept for sending again. It covers eight busy TCP peers, or eighty on verbs.
  std::uint64_t backlog_total = std::uint64_t{64} << 20;
  /// A shorter transfer gains less from a second rail than registering for it costs.
  std::uint64_t stripe_from = std::uint64_t{256} << 10;
  bool may_stage = true;  ///< Long transfers of a GPU's memory may go through the host's.
};

/// A session's places in its hub's lists.
struct Member {
  Hook member_hook;
  Hook dirty_hook;
  Hook borrower_hook;
  Hook gpu_hook;
  Hook pressure_hook;
  os::Deadline unread_since;  ///< While its peer is paused: when a message was last taken.
};

/// Credits that busy sessions borrow beyond their floors.
struct CreditPool {
  std::uint32_t available = 0;
  List<Member, &Member::borrower_hook> borrowers;
};

/// What the sessions of one engine share. It outlives them.
class Hub {
 public:
  /// `seed` is random, and not for peers to know.
  Hub(const Limits& chosen, const memory::RegionTable& table, std::uint64_t seed)
      : limits(chosen), regions(table), matcher(seed) {
    backlogs.budget = limits.backlog_total;
  }

  /// Posts a receive or a probe, from `op.session` or from any.
  void receive(Operation& op);
  /// False if the ticket is unknown.
  [[nodiscard]] bool receive_claimed(Operation& op, std::uint64_t ticket) noexcept;
  /// Makes `op` end: at once if it can, else by aborting its session.
  void cancel(Operation& op) noexcept;
  /// Makes a receive or a claim end soon, and harms no session. One that ends well has its message.
  /// Otherwise that is unmatched again, or claimed under `ticket`. Throws std::bad_alloc.
  void withdraw(Operation& op, std::uint64_t ticket);

  /// Withdraws a key, and warns the peers whose cards could use it. False if it is unknown.
  bool revoke(std::uint64_t id) noexcept;

  /// Starts a round of progress, in which each session may again send a few messages at once.
  void begin_round() noexcept { ++round; }
  /// Lets each session that has work do it. False if none had any.
  bool service() noexcept;

  /// Has `poll_gpus` serve this session once.
  void await_gpu(Member& member) noexcept;
  /// Keeps a receive, which has claimed its message, until its gate opens. A kForeign operation
  /// then ends.
  void park(Operation& op) noexcept;
  /// While this is true, `poll_gpus` must be called now and then: no event tells of a GPU's work.
  [[nodiscard]] bool awaits_gpus() const noexcept {
    return !is_empty(gpu_waiters) || !is_empty(parked);
  }
  void poll_gpus() noexcept;

  void end(Operation& op) noexcept {
    op.stage = Operation::Stage::kEnded;
    op.plain = false;
    op.payload.let_go();
    ended.push_back(op);
    chores = true;
  }
  /// Ends every receive in `posted`.
  void fail_receives(Queue& posted, const SharedError& error) noexcept;

  [[nodiscard]] bool is_at_limit() const noexcept {
    return matcher.held_count() >= limits.unmatched_limit;
  }
  /// Whether a peer holds enough of an exhausted budget to be slowed for it. The peers that do not
  /// add a quarter of the budget at most.
  [[nodiscard]] bool is_large_share(std::uint64_t held, std::uint64_t budget) const noexcept {
    return held * 4 * member_count > budget;
  }
  /// Frees an unmatched message, and relieves the peers that an exhausted budget had slowed.
  void drop(Unmatched& message) noexcept;

  /// Follows a new exposure: destroyed endpoints may have needed no fence before.
  void fence_dropped() noexcept;

  const Limits limits;
  const memory::RegionTable& regions;
  memory::Accelerator* accelerator = nullptr;  ///< It outlives the hub.
  Matcher matcher;
  std::map<std::uint64_t, ReturnedMessage> returned;  ///< By Operation::arrival.
  /// The last of those that was taken, which the code that ended its transfer may still look at.
  decltype(returned)::node_type last_returned;
  Exposures exposures;
  Backlog::Store backlogs;
  Clock clock = os::Clock::now;  ///< Read only to measure rails, and in a tuner's trials.
  std::map<const void*, CreditPool> pools;
  List<Member, &Member::member_hook> members;
  std::uint64_t member_count = 0;
  List<Member, &Member::pressure_hook> slowed;  ///< Those whose peers must keep their data.
  List<Member, &Member::pressure_hook> paused;  ///< Those whose peers must start no message.
  /// If set, it is asked of each message that finds no receive, and true discards the message.
  std::function<bool(std::uint64_t channel)> is_dead_channel;
  List<Member, &Member::dirty_hook> dirty;
  List<Member, &Member::gpu_hook> gpu_waiters;
  Queue parked;
  Queue ended;  ///< For the engine to take.
  std::uint64_t round = 0;
  /// Set when `dirty` or `ended` grows. The engine clears it, and sets it for work of its own.
  bool chores = false;
  /// Set when an operation ends plainly. The same goes for this.
  bool news = false;
};

}  // namespace adverb::protocol
