#pragma once

#include <boost/intrusive/list.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "os/mapping.hpp"
#include "os/poller.hpp"
#include "tcp/framing.hpp"

namespace adverb::tcp {

/// What the links of one transport share: the epoll set, the timer and the large buffers. Apart
/// from making and destroying it, only the engine's thread may use it.
class Hub {
 public:
  class Member;

  /// One of a link's two connections.
  struct Socket {
    Member& member;
    os::Descriptor descriptor;
    std::uint32_t interest = 0;  ///< Its events in the epoll set; 0 while it is not there.

    [[nodiscard]] int fd() const noexcept { return descriptor.get(); }
  };

  /// A link, as the hub sees it.
  class Member {
   public:
    /// Takes one turn, for these epoll events. Returns 0 if nothing happened.
    virtual std::size_t serve(std::uint32_t data_events, std::uint32_t side_events) = 0;
    /// Looks whether the path still takes data. Returns whether to look again.
    [[nodiscard]] virtual bool check_path(os::Deadline now) noexcept = 0;

   protected:
    Member(os::Descriptor data, os::Descriptor side)
        : data_{*this, std::move(data)}, side_{*this, std::move(side)} {}
    ~Member() = default;

    Socket data_;
    Socket side_;
    os::Duration check_every_{};    ///< Zero for never.
    bool side_has_spoken_ = false;  ///< The member sets it when it reads from `side_`.

   private:
    friend Hub;
    using Hook = boost::intrusive::list_member_hook<
        boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
    Hook served_hook_;
    Hook checked_hook_;
    os::Deadline check_due_;
  };

  /// Throws an os::Error.
  explicit Hub(std::shared_ptr<os::Poller> engine_poller);
  Hub(const Hub&) = delete;
  Hub& operator=(const Hub&) = delete;
  ~Hub();

  /// Serves `member` from now on. If this throws, it is served in every poll until it is removed.
  void add(Member& member);
  void remove(Member& member) noexcept;
  /// Changes the events of a socket that is in the epoll set. With 0 it leaves for good.
  void set_interest(Socket& socket, std::uint32_t events) noexcept;
  /// Has `check_path` called from time to time, until it returns false.
  void keep_checking(Member& member) noexcept {
    if (!member.checked_hook_.is_linked()) [[unlikely]] {
      start_checking(member);
    }
  }

  /// Gives a turn to every link that is ready.
  std::size_t poll();
  /// The sockets and the timer are level-triggered, so there is no wake-up to clear or to miss.
  [[nodiscard]] bool arm() const noexcept { return unwatched_.empty(); }

  /// Its contents last until the next link is served.
  [[nodiscard]] std::span<std::byte> read_buffer() const noexcept {
    return {read_buffer_.data(), read_buffer_.size()};
  }
  /// A buffer of kSendBufferBytes. Throws an os::Error.
  [[nodiscard]] os::Mapping lend();
  void take_back(os::Mapping buffer) noexcept;

 private:
  template <Member::Hook Member::* Hook>
  using List =
      boost::intrusive::list<Member, boost::intrusive::member_hook<Member, Member::Hook, Hook>,
                             boost::intrusive::constant_time_size<false>>;

  std::size_t serve_only(Member& member, os::Deadline now);
  std::size_t serve_ready();
  void start_checking(Member& member) noexcept;
  void check_paths(os::Deadline now) noexcept;
  void set_timer(os::Deadline due) noexcept;

  std::shared_ptr<os::Poller> engine_poller_;
  os::Poller sockets_;
  os::Alarm timer_;
  os::Deadline timer_due_ = os::kNever;
  std::size_t members_ = 0;
  unsigned idle_polls_ = 0;
  os::Deadline side_due_{};
  os::Deadline side_quiet_at_{};
  List<&Member::served_hook_> watched_;
  List<&Member::served_hook_> unwatched_;
  List<&Member::checked_hook_> checked_;
  std::vector<epoll_event> ready_;  ///< Room for every socket, and for the timer.
  os::Mapping read_buffer_{kReadBufferBytes};
  std::vector<os::Mapping> spare_buffers_;
};

}  // namespace adverb::tcp
