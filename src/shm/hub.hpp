#pragma once

#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <ctime>
#include <memory>
#include <vector>

#include "link/link.hpp"
#include "os/mapping.hpp"
#include "os/poller.hpp"
#include "shm/lane.hpp"
#include "shm/process.hpp"
#include "shm/ring.hpp"

namespace adverb::shm {

/// Decides which of a transport's links are polled, and wakes the engine for them. Quiet links are
/// parked: they cost nothing until their peer rings.
class Hub {
 public:
  /// A link, as the hub sees it.
  class Member : public boost::intrusive::list_base_hook<> {
   public:
    /// False if `serve` has nothing to do.
    [[nodiscard]] bool stirs() const {
      std::uint32_t length = 0;
      return reader_.peek(length) || !is_calm();
    }
    /// Does a bounded amount of work, and returns 0 if there was none. It may leave the hub.
    virtual std::size_t serve() = 0;
    /// Tells the peer what to do when it next makes work.
    virtual void ask_for(Attention attention) = 0;
    [[nodiscard]] virtual bool has_work() = 0;
    /// It waits for a copy of the peer's, and a peer that is stopped will not ring.
    [[nodiscard]] virtual bool awaits_helper() const = 0;
    virtual void on_rung() = 0;

   protected:
    /// No count of notices equals it.
    static constexpr std::uint64_t kRestless = ~std::uint64_t{0};

    explicit Member(Lane& peers) : peers_(peers), reader_(peers) {}
    ~Member() = default;

    /// There is nothing to do but deliver frames.
    [[nodiscard]] bool is_calm() const {
      return peers_.notices.load(std::memory_order_relaxed) == calm_at_;
    }

    link::Sink* sink_ = nullptr;
    Lane& peers_;
    RingReader reader_;
    std::uint64_t calm_at_ = kRestless;  ///< The peer's notices when all chores were last done.
    bool busy_ = false;                  ///< The member sets it whenever it has done something.
    bool peer_gone_ = false;             ///< The hub sets it.

   private:
    friend Hub;
    /// What an epoll event points to.
    struct Cause {
      Member* member;
      bool departure;
    };
    Cause rung_{this, false};
    Cause departed_{this, true};
  };

  /// Throws an os::Error.
  explicit Hub(std::shared_ptr<os::Poller> engine);
  ~Hub();

  /// For handshakes, on the control thread. The rest is for the engine's thread.
  [[nodiscard]] const os::Descriptor& summons_memory() const { return summons_memory_; }

  /// If it throws, the member is served all the same, and must still leave.
  void join(Member& member, const os::Descriptor& doorbell, const Process& peer);
  void leave(Member& member, const os::Descriptor& doorbell, const Process& peer);
  /// The member has work that its peer will not ring for.
  void attend(Member& member);

  /// As in link::Transport.
  std::size_t poll() {
    if (--polls_to_review_ == 0 || only_ == nullptr || !only_->is_calm()) [[unlikely]] {
      return serve();
    }
    // The short cut is for one link with nothing, or with one short frame.
    std::uint32_t length = 0;
    if (!only_->reader_.peek(length)) {
      return 0;
    }
    const std::span frame(only_->reader_.payload(), length);
    if (!RingReader::fits_line(length) || !only_->reader_.pop_lone_line()) [[unlikely]] {
      return serve();
    }
    only_->sink_->on_frame(frame, 0);
    return 1;
  }
  [[nodiscard]] bool arm();

 private:
  /// A few hundred microseconds of spinning, so that a sweep's system call is not felt.
  static constexpr std::size_t kVisitsPerSweep = std::size_t{1} << 17;
  /// Keeps the clock out of most polls, and is soon reached by a program that polls seldom.
  static constexpr std::size_t kVisitsPerReview = 128;
  /// So few links cost less to poll than to wake.
  static constexpr std::size_t kNeverParked = 4;

  std::size_t serve();
  void review();
  void take_events();
  void set_timer();
  void wake_if_promised();
  void park_quiet_members();

  std::shared_ptr<os::Poller> engine_;
  os::Poller events_;
  os::Doorbell own_doorbell_;
  os::Alarm timer_;
  os::Deadline timer_due_{};
  os::Descriptor summons_memory_;
  os::Mapping summons_mapping_;
  Summons& summons_;
  boost::intrusive::list<Member> active_;
  Member* only_ = nullptr;  // Null unless there is exactly one member, and it is active.
  std::size_t members_ = 0;
  std::vector<epoll_event> ready_;  // Room for every watched descriptor.
  std::size_t visits_ = 0;
  std::size_t polls_to_review_ = 1;
  timespec reviewed_at_{};
  bool promised_ = false;  // The engine may be asleep, and own_doorbell_ is silent.
  bool rung_ = false;
};

}  // namespace adverb::shm
