#pragma once

#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <ctime>
#include <memory>
#include <vector>

#include "os/mapping.hpp"
#include "os/poller.hpp"
#include "shm/lane.hpp"
#include "shm/process.hpp"

namespace adverb::shm {

/// Decides which of a transport's links are polled, and wakes the engine for them. Quiet links are
/// parked: they cost nothing until their peer rings.
class Hub {
 public:
  /// A link, as the hub sees it.
  class Member : public boost::intrusive::list_base_hook<> {
   public:
    /// Does a bounded amount of work, and returns 0 if there was none. It may leave the hub.
    virtual std::size_t serve() = 0;
    /// Tells the peer what to do when it next makes work.
    virtual void ask_for(Attention attention) = 0;
    [[nodiscard]] virtual bool has_work() = 0;

   protected:
    ~Member() = default;

    bool busy_ = false;       ///< The member sets it whenever it has done something.
    bool peer_gone_ = false;  ///< The hub sets it.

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
    visits_ += active_.size() + 1;
    if (visits_ >= next_review_ || summons_.load(std::memory_order_relaxed) != 0) [[unlikely]] {
      review();
    }
    std::size_t events = 0;
    for (auto next = active_.begin(); next != active_.end();) {
      events += next++->serve();
    }
    return events;
  }
  [[nodiscard]] bool arm();

 private:
  /// A few hundred microseconds of spinning, so that a sweep's system call is not felt.
  static constexpr std::size_t kVisitsPerSweep = std::size_t{1} << 17;
  /// Keeps the clock out of most polls, and is soon reached by a program that polls seldom.
  static constexpr std::size_t kVisitsPerReview = 128;
  /// So few links cost less to poll than to wake.
  static constexpr std::size_t kNeverParked = 4;

  void review();
  void take_events();
  void park_quiet_members();

  std::shared_ptr<os::Poller> engine_;
  os::Poller events_;
  os::Doorbell own_doorbell_;
  os::Descriptor summons_memory_;
  os::Mapping summons_mapping_;
  Summons& summons_;
  boost::intrusive::list<Member> active_;
  std::size_t members_ = 0;
  std::vector<epoll_event> ready_;  // Room for every watched descriptor.
  std::size_t visits_ = 0;
  std::size_t next_review_ = 0;
  timespec reviewed_at_{};
  bool promised_ = false;  // The engine may be asleep, and own_doorbell_ is silent.
  bool rung_ = false;
};

}  // namespace adverb::shm
